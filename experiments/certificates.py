"""Certificates on real data, each compared with the holdout bound."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import radjax as rj
from experiments.fashion_mnist import ANKLE_BOOT, SNEAKER, Dataset, load_splits
from experiments.penguins import split_penguins
from experiments.tables import format_upper_bound, print_header, print_row

PCA_ROW_COUNT, COMPONENT_COUNT = 500, 32
COLUMNS = (
    "Model",
    "Test error",
    "Holdout",
    "Bound",
    "Theorem",
    "Best complexity bound",
    "Compressed test error",
    "Compressed bound",
    "Bits",
)


class ModelResult(NamedTuple):
    theorem: str
    test_error: float
    holdout_bound: float
    bound: float
    complexity_bound: float
    compressed_test_error: float
    compressed_bound: float
    bit_count: float

    def format_cells(self) -> list[str]:
        return [
            f"{self.test_error:.3f}",
            format_upper_bound(self.holdout_bound),
            format_upper_bound(self.bound),
            self.theorem,
            format_upper_bound(self.complexity_bound),
            f"{self.compressed_test_error:.3f}",
            format_upper_bound(self.compressed_bound),
            f"{self.bit_count:,.0f}",
        ]


def evaluate_model(
    model: Any, training: Dataset, test: Dataset, max_level: int | None = None
) -> ModelResult:
    """Fit and certify `model`. Each bound comes from a separate call with delta = 0.05.

    With `max_level`, a linear model's weights are quantized to that many steps on each side of 0.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(*training)
    if max_level:
        step_size = np.abs(model.coef_).max() / max_level
        model.coef_ = step_size * np.rint(model.coef_ / step_size)
        model.intercept_ = step_size * np.rint(model.intercept_ / step_size)
    # With explicit draws, every theorem that can use a sampled complexity does.
    certificate = rj.certify(model, *training, draws=256)
    compressed = rj.certify(model, *training, compress=True)
    candidates = certificate.candidates.items()
    summary = ", ".join(f"{theorem} {bound:.3f}" for theorem, bound in candidates)
    print(f"  {type(model).__name__}: {summary}", file=sys.stderr)
    x_test, y_test = test
    error_count = int(np.sum(model.predict(x_test) != y_test))
    return ModelResult(
        certificate.theorem,
        error_count / len(y_test),
        rj.bounds.holdout(error_count, len(y_test)),
        certificate.bound,
        min(bound for name, bound in candidates if not name.startswith(("description", "PAC"))),
        1 - compressed.model.score(*test),
        compressed.bound,
        compressed.model.bits,
    )


def evaluate_models(with_ten_classes: bool) -> Iterator[tuple[str, ModelResult]]:
    results = [evaluate_model(LogisticRegression(), *split_penguins(seed)) for seed in range(10)]
    theorems, *columns = zip(*results, strict=True)
    yield "Penguins, softmax", ModelResult(theorems[0], *np.median(columns, axis=1))

    training, test = load_splits(SNEAKER, ANKLE_BOOT)
    for name, model in {
        "Stump": DecisionTreeClassifier(max_depth=1, random_state=0),
        "Tree of depth 3": DecisionTreeClassifier(max_depth=3, random_state=0),
        "AdaBoost, 50 stumps": AdaBoostClassifier(random_state=0),
        "RBF `SVC`, C = 0.01": SVC(C=0.01),
        "64 ReLU units, `alpha=15`": MLPClassifier((64,), alpha=15, random_state=0),
    }.items():
        yield name, evaluate_model(model, training, test)

    # The PCA is fitted to rows that are not certified on, so it is a fixed feature map.
    x, y = training
    pca = PCA(COMPONENT_COUNT, random_state=0).fit(x[:PCA_ROW_COUNT])
    training = pca.transform(x[PCA_ROW_COUNT:]), y[PCA_ROW_COUNT:]
    test = pca.transform(test[0]), test[1]
    for name, max_level in ("Linear on 32 components", None), ("The same, rounded to 5 bits", 15):
        yield name, evaluate_model(LogisticRegression(), training, test, max_level)

    if with_ten_classes:
        splits = load_splits()
        softmax = LogisticRegression(alpha=10, max_iter=200)
        yield "Ten classes, softmax", evaluate_model(softmax, *splits)
        network = MLPClassifier((64,), max_iter=10, random_state=0)
        yield "Ten classes, 64 ReLU units", evaluate_model(network, *splits)
        tree = DecisionTreeClassifier(random_state=0)
        yield "Ten classes, full tree", evaluate_model(tree, *splits)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.certificates", description=__doc__)
    parser.add_argument(
        "--ten-classes", action="store_true", help="add all of Fashion-MNIST (two more minutes)"
    )
    results = dict(evaluate_models(parser.parse_args().ten_classes))
    print_header(*COLUMNS)
    for name, result in results.items():
        print_row(name, *result.format_cells())


if __name__ == "__main__":
    main()
