"""The CNN and the measure of the random-labels experiment (Zhang et al., 2017)."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from threadpoolctl import threadpool_limits
from torch import nn

import radjax as rj

IMAGE_SHAPE = 1, 28, 28


class Sine(nn.Module):
    """Maps a score to [-1, 1]. Unlike tanh it never saturates, which would stall the ascent."""

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return torch.sin(scores)


def build_cnn(channels: int = 4, width: int = 32, is_bounded: bool = True) -> nn.Module:
    """Two convolutions and two dense layers. With a bounded output, the complexity is at most 2."""
    return nn.Sequential(
        nn.Conv2d(1, channels, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(channels, 2 * channels, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2 * channels * 7 * 7, width),
        nn.ReLU(),
        nn.Linear(width, 1),
        Sine() if is_bounded else nn.Identity(),
    )


def train_cnn(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    epochs: int = 100,
    batch_size: int = 64,
    learning_rate: float = 0.003,
) -> np.ndarray:
    """Train a new CNN on the rows with a nonzero weight, and predict -1 or +1 for every row."""
    images = torch.as_tensor(x, dtype=torch.float32).reshape(-1, *IMAGE_SHAPE)
    targets = torch.as_tensor(labels > 0, dtype=torch.float32)
    row_weights = torch.as_tensor(weights, dtype=torch.float32)
    training_rows = row_weights.nonzero()[:, 0]
    model = build_cnn(is_bounded=False)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    for _ in range(epochs):
        for batch in training_rows[torch.randperm(len(training_rows))].split(batch_size):
            scores = model(images[batch])[:, 0]
            loss = nn.functional.binary_cross_entropy_with_logits(
                scores, targets[batch], row_weights[batch]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    with torch.no_grad():
        return np.where(model(images)[:, 0].numpy() >= 0, 1, -1)


def measure_errors(cell: Any) -> dict[str, float]:
    """Compare a learner's training error on random labels with its errors on the true labels."""
    if not isinstance(cell.subject, rj.Learner):
        return {}
    estimator = cell.subject.estimator
    row_count = len(cell.x)
    x = np.concatenate([cell.x, cell.x_test])
    labels = 2 * np.concatenate([cell.y, cell.y_test]) - 1
    if hasattr(estimator, "fit"):
        fitted = clone(estimator).set_params(random_state=cell.settings["seed"])
        with threadpool_limits(1):  # as in the learner's own fits
            predictions = fitted.fit(cell.x, labels[:row_count]).predict(x)
    else:
        torch.manual_seed(cell.settings["seed"])
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        predictions = estimator(x, labels, np.arange(len(x)) < row_count)
        torch.set_num_threads(thread_count)
    is_error = predictions != labels
    correlation = cell.result.value / (2 if cell.result.convention == "bartlett" else 1)
    return {
        "training error, random labels": (1 - correlation) / 2,
        "training error, true labels": is_error[:row_count].mean(),
        "test error, true labels": is_error[row_count:].mean(),
    }
