"""`rj.certify` against the model's own `predict`, on all of Fashion-MNIST."""

import numpy as np

import radjax as rj
from experiments.fashion_mnist import TOPS
from experiments.tables import print_header, print_row
from experiments.timing import time_call

from .cases.certificates import fit_model
from .measure import format_duration, run_in_subprocess

MODEL_NAMES = "linear", "mlp", "svc", "tree", "boosting", "forest"
TIME_LIMIT_SECONDS = 8  # the calls alternate until then


def time_model(name: str) -> list[float]:
    """Return the best seconds of `predict` and of `certify`."""
    x, labels = rj.datasets.fashion_mnist()
    y = np.where(np.isin(labels, TOPS), 1, -1)
    model = fit_model(name, x, y)
    calls = (lambda: model.predict(x)), (lambda: rj.certify(model, x, y))
    rounds = []
    while np.sum(rounds) < TIME_LIMIT_SECONDS:
        rounds.append([time_call(call)[0] for call in calls])
    return np.min(rounds, 0).tolist()


def print_table() -> None:
    print_header("Model", "`predict`", "`certify`", "Target")
    for name in MODEL_NAMES:
        predict_seconds, seconds = run_in_subprocess(time_model, name)
        durations = predict_seconds, seconds, 2 * predict_seconds + 0.05
        print_row(name, *map(format_duration, durations))
