"""scikit-learn's trees with `categorical_features`: their routing, their code and their bounds."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, preprocessing, tree
from sklearn.pipeline import make_pipeline

import radjax as rj
from radjax._certificates.codes import arithmetic_coder, codec, forests
from radjax._certificates.compression import quantization_boxes
from radjax._models.forest import Forest
from radjax._models.read import parse_model

CATEGORICAL = {"categorical_features": [0, 2], "random_state": 0}


def create_data(row_count, category_count=40, spacing=3.0, class_count=2, seed=0):
    """The label depends on a noncontiguous set of categories of feature 0, and on feature 1."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(category_count, size=row_count)
    numeric = rng.standard_normal(row_count)
    y = (codes * codes % 7 + (numeric > 1) + (rng.random(row_count) < 0.05)) % class_count
    return np.column_stack([spacing * codes - 10, numeric, rng.integers(3, size=row_count)]), y


@pytest.mark.parametrize("spacing", [3.0, 0.1])
@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (tree.DecisionTreeClassifier(**CATEGORICAL), 2),
        (tree.ExtraTreeClassifier(**CATEGORICAL), 3),
        (ensemble.RandomForestClassifier(4, max_depth=4, **CATEGORICAL), 2),
        (ensemble.ExtraTreesClassifier(4, max_depth=5, **CATEGORICAL), 3),
        (
            ensemble.AdaBoostClassifier(
                tree.DecisionTreeClassifier(max_depth=2, **CATEGORICAL), n_estimators=5
            ),
            2,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_forest_and_its_code_route_known_and_unknown_categories(model, class_count, spacing):
    x, y = create_data(400, 40, spacing, class_count)
    new_x = create_data(3000, 50, spacing, seed=1)[0]
    new_x[::10, 0] += spacing / 2
    model.fit(x, y)
    representation = parse_model(model, x, y).sample.representation
    assert isinstance(representation, Forest)
    expected = model.predict(new_x)
    assert representation.branches.categorical is not None
    assert (
        representation.predict_class_indices(representation.compute_scores(new_x)) == expected
    ).all()

    description = quantization_boxes.build_forest_quantizer(
        representation, quantization_boxes.find_empty_intervals(representation.branches, x)
    )(None if representation.is_tree else 8)
    writer = arithmetic_coder.ArithmeticEncoder()
    forests.code_categorical_forest(writer, description, 3, class_count)
    assert codec.CATEGORICAL_PREFIX_BITS + len(writer.build_codeword()) <= codec.bound_code_length(
        description, 3, class_count
    )
    decoded = forests.code_categorical_forest(
        arithmetic_coder.ArithmeticDecoder(writer.build_codeword()), None, 3, class_count
    )
    is_certain = ~decoded.find_possible_errors(new_x, expected)
    assert is_certain.mean() > 0.5
    assert (is_certain == ~description.find_possible_errors(new_x, expected)).all()
    assert all(
        decoded.find_possible_errors(new_x, np.full(3000, label))[expected != label].all()
        for label in range(class_count)
    )


def test_categorical_tree_has_a_nonvacuous_bound():
    x, y = create_data(3000)
    new_x, new_y = create_data(20_000, seed=1)
    frame = pd.DataFrame(x, columns=list("abc")).astype({"a": int}).astype({"a": "category"})
    model = tree.DecisionTreeClassifier(max_depth=2, categorical_features="from_dtype").fit(
        frame, y
    )
    certificate = rj.certify(model, frame, y)
    assert list(certificate.candidates) == ["description length"]
    assert (
        1 - model.score(pd.DataFrame(new_x, columns=list("abc")), new_y) < certificate.bound < 0.2
    )
    compressed = rj.certify(model, frame, y, compress=True)
    assert compressed.bound == certificate.bound
    assert (compressed.model.predict(x) == model.predict(frame)).all()


def test_split_that_memorizes_noise_has_a_vacuous_bound(rng):
    x = np.arange(250.0)[:, None]
    y = rng.integers(2, size=250)
    certificate = rj.certify(
        tree.DecisionTreeClassifier(max_depth=1, categorical_features=[0]).fit(x, y), x, y
    )
    assert certificate.training_error == 0
    assert certificate.bound > 0.5


def test_unsupported_categories_raise_with_the_cause():
    x, y = create_data(200)
    frame = pd.DataFrame({"name": pd.Categorical(x[:, 0].astype(str)), "size": x[:, 1]})
    model = tree.DecisionTreeClassifier(categorical_features="from_dtype").fit(frame[:100], y[:100])
    with pytest.raises(ValueError, match="categorical feature 0 .* not numbers"):
        rj.certify(model, frame[:100], y[:100])
    assert (
        rj.certify(model, frame[:100], y[:100], holdout=(frame[100:], y[100:])).theorem == "holdout"
    )
    scaled = make_pipeline(
        preprocessing.StandardScaler(), tree.DecisionTreeClassifier(**CATEGORICAL)
    ).fit(x, y)
    with pytest.raises(
        ValueError, match="StandardScaler cannot be folded into trees with categorical features"
    ):
        rj.certify(scaled, x, y)
