"""The searches, formats and row encodings of distilled copies."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import radjax as rj
from radjax._certificates.codes.codec import encode_description
from radjax._certificates.codes.layers import QuantizedLayer, Readout
from radjax._certificates.compression.rules import Condition, build_rule_forest
from radjax._certificates.compression.splits import SplitTable, find_shortest_thresholds
from radjax._certificates.distillation.encoding import RowEncoder
from radjax._certificates.distillation.teacher import BlackBox
from radjax._models.scored_sample import ScoredSample


def draw_readout(rng, input_count, class_count, layout=0):
    output_count = class_count - (layout < class_count)
    table = rng.integers(-3, 4, (input_count + 1, output_count))
    return Readout(
        QuantizedLayer.from_table(table, np.zeros(input_count, int)), layout, class_count
    )


def test_shortest_thresholds_are_between_the_limits():
    lower, upper = np.array([[0, -3, 0.7, 1e9, -1e-9], [1, 5, 0.8, 1e9 + 3, -0.9e-9]])
    points = find_shortest_thresholds(lower, upper).compute_points(0.5)
    assert ((lower < points) & (points < upper)).all()
    assert points[:3].tolist() == [0.5, 4, 0.75]


@pytest.mark.parametrize(("class_count", "layout"), [(2, 0), (3, 1), (5, 5)])
def test_rule_forest_decodes_to_the_predictions_of_its_readout(class_count, layout, rng):
    x = rng.normal(size=(300, 3))
    splits = SplitTable.from_sample(ScoredSample.from_rows(BlackBox(1), x, x[:, 0] > 0, x[:, :1]))
    rules = [
        tuple(Condition(rng.integers(len(splits.bits)), rng.random() < 0.5) for _ in range(length))
        for length in (1, 3, 2, 2, 1, 4)
    ]
    goes_right = x[:, splits.features] > splits.thresholds.compute_points(0.5)
    indicators = [np.all([goes_right[:, i] == side for i, side in rule], 0) for rule in rules]
    readout = draw_readout(rng, len(rules), class_count, layout)
    weights, biases = readout.dequantize()
    scores = np.transpose(indicators) @ weights + biases
    expected = scores[:, 0] > 0 if class_count == 2 else scores.argmax(1)
    code = encode_description(build_rule_forest(splits, rules, readout), 3, class_count)
    assert (rj.decode(code, 3, class_count).predict(x) == expected).all()


def test_encoding_of_a_row_does_not_depend_on_other_rows():
    frame = pd.DataFrame(
        {
            "number": [1.5, np.nan, np.inf],
            "count": pd.array([1, None, 3], "Int64"),
            "text": ["a", None, "b"],
            "category": pd.Categorical([2, 5, None]),
            "date": pd.to_datetime(["2020-01-01", None, "1999-05-05"], utc=True),
        }
    )
    table = RowEncoder.from_schema(frame).encode_rows(frame).toarray()
    assert table[:, :2].tolist() == [[1.5, 1], [0, 0], [0, 3]]
    assert table[:, -1].tolist() == [1577836800, 0, 925862400]
    assert table[:, 2:-1].sum(1).tolist() == [4, 2, 2]
    for row in range(3):
        single = frame.iloc[[row]]
        assert (RowEncoder.from_schema(single).encode_rows(single).toarray() == table[row]).all()


def test_encoding_leaves_missing_values_in_the_argument():
    dense = np.array([[np.nan, 1.0], [2.0, 0.0]])
    matrix = sparse.csr_array(dense)
    assert RowEncoder().encode_rows(dense).tolist() == [[0, 1], [2, 0]]
    assert RowEncoder().encode_rows(matrix).toarray().tolist() == [[0, 1], [2, 0]]
    assert np.isnan(dense[0, 0]) and np.isnan(matrix[0, 0])
