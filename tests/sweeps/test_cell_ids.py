"""Stored cells are found by id. If an id changes, every user's sweep is computed again."""

import pytest

import radjax as rj

# An id covers the names and the defaults of all settings, and so of each constructor's parameters.
EXPECTED_IDS = [
    ({"class": "finite"}, "1bcb8263b8161c3c9f9c7677"),
    ({"class": {"name": "linear", "norm": "inf"}, "draws": 100}, "11a1fad05efb273d9c6c7f4e"),
    ({"class": "kernel"}, "b2fde255a75551694dc562b5"),
    ({"class": {"name": "kernel", "kernel": "laplacian"}}, "169a56cb89806c282ab5e722"),
    ({"class": {"name": "kernel", "kernel": "matern"}}, "ead7f0d62e7ecc7ca4e2aae3"),
    ({"class": {"name": "kernel", "kernel": "polynomial"}}, "b16c09629aa27ab1603ace17"),
    ({"class": "stumps"}, "9b79b61d910c748c742ed637"),
    ({"class": {"name": "trees", "depth": 2}}, "bbcad0e37901ab7438813584"),
    ({"class": "two-layer"}, "a9496068fc1d5ddfd57ba273"),
    ({"class": {"name": "mlp", "widths": 4}}, "431b8415b7d291deedb7e67e"),
    ({"model": "linear"}, "8f4e1f9f7a04e6dce53a8499"),
    ({"model": {"name": "mlp", "widths": 4}}, "d1f7676f29ba109277447615"),
    ({"model": "tree"}, "46d167235755d5e51be92a82"),
    (
        {"data": {"name": "penguins", "rows": 30, "features": 2}, "class": "stumps"},
        "95dfbab17089561a0fc9728c",
    ),
    (
        {"data": {"name": "penguins", "block_size": 10}, "class": "stumps"},
        "19b26666573402177f2d1053",
    ),
    (
        {"data": {"name": "signs", "rows": 8, "features": 2}, "class": "stumps"},
        "e07b5b84a944ddd931b962d8",
    ),
]


@pytest.mark.parametrize(("settings", "expected_id"), EXPECTED_IDS)
def test_cell_id_matches_stored_sweeps(settings, expected_id):
    (cell,) = rj.sweep({"data": "penguins"} | settings, dry_run=True).cells
    assert cell["id"] == expected_id
