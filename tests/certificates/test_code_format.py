"""Codes that a release wrote decode to the same models, and encode to the same bits.

Each line of a fixture has a code, and that release's predictions and scores for `build_rows`.
`models.jsonl` is from 0.7.0, `edge-features.jsonl` from 0.11.0, and `ridge-features.jsonl` from
the release after it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import radjax as rj
from radjax._certificates.codes import codec
from radjax._certificates.codes.arithmetic_coder import ArithmeticDecoder
from radjax.bounds._activations import ACTIVATIONS

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "data/format-1/codes"
CASES = {
    case["name"]: case
    for path in sorted(FIXTURE_DIRECTORY.glob("*.jsonl"))
    for case in map(json.loads, path.read_text().splitlines())
}


def build_rows(feature_count):
    return ((np.arange(8 * feature_count) * 37 % 101 - 50) / 25).reshape(8, feature_count)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_decode_reproduces_stored_predictions_and_scores(case):
    model = rj.decode(case["code"], case["features"], case["classes"])
    x = build_rows(case["features"])
    assert model.predict(x).tolist() == case["predictions"]
    np.testing.assert_allclose(model.decision_function(x), case["scores"], rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_encode_reproduces_stored_code(case):
    counts = case["features"], case["classes"]
    description = codec.code_description(ArithmeticDecoder(case["code"]), None, *counts)
    assert codec.encode_description(description, *counts) == case["code"]


def test_stored_codes_cover_every_activation():
    assert {f"network/{name}" for name in ACTIVATIONS} <= CASES.keys()
