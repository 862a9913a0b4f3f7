"""The `labels` section of a config."""

import json
import re

import pytest

import radjax as rj

CONFIG = {
    "data": {"name": "normal", "rows": 8, "features": 2},
    "class": "linear",
    "draws": 8,
    "grid": {"class.radius": [1, 2]},
}


def read_manifest(directory):
    return json.loads((directory / "sweep.json").read_text())


def test_labels_are_stored_and_recompute_nothing(tmp_path, capsys):
    first = rj.sweep(CONFIG, tmp_path)
    assert "labels" not in read_manifest(tmp_path)
    labels = {"Class.Radius": "Radius", "class": "Class", "AUC": 2024}
    second = rj.sweep(CONFIG | {"labels": labels}, tmp_path, overrides=["labels.value=R: a, [%]"])
    assert read_manifest(tmp_path)["labels"] == {
        "class.radius": "Radius",
        "class": "Class",
        "AUC": "2024",
        "value": "R: a, [%]",
    }
    assert (second.ran, second.rows) == (0, first.rows)
    assert not (tmp_path / "archive").exists()
    assert re.findall(r"labels\.(\S+) is unused", capsys.readouterr().err) == ["AUC"]


@pytest.mark.parametrize(
    "overrides, expected",
    [
        ([], {"class.radius": "Radius", "value": "Complexity"}),
        (["labels.value=null"], {"class.radius": "Radius"}),
        (["labels={n: Rows}"], {"n": "Rows"}),
        (["labels=null"], None),
    ],
)
def test_labels_flatten_groups_and_accept_overrides(overrides, expected):
    config = CONFIG | {"labels": {"class": {"radius": "Radius"}}, "labels.value": "Complexity"}
    assert rj.sweep(config, dry_run=True, overrides=overrides).config.get("labels") == expected


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"labels": "species"}, r"not 'species'.*data\.label"),
        ({"labels": {"value": ["a"]}}, "labels.value: must be a string"),
        ({"labels": {"value": " "}}, "labels.value: must have 1 to 200 characters"),
        ({"labels": {"value": "a\nb"}}, "labels.value: must be one line"),
        ({"labels": {"value": "a"}, "labels.value": "b"}, "labels.value is given twice"),
        ({"grid": {"labels.value": ["a", "b"]}}, "grid.labels.value: cannot be swept"),
    ],
)
def test_labels_reject_invalid_names(settings, message):
    with pytest.raises(ValueError, match=message):
        rj.sweep(CONFIG | settings, dry_run=True)
