"""A monitor's warnings about the metrics that do not apply."""

from .jax_metrics import Omissions
from .margin_metrics import Metrics
from .measurement import Measurement

HOLDOUT_ADVICE = "holdout= gives a tight bound for any model."


class MonitorWarning(Warning):
    """A `Monitor` omits a metric that does not apply to its model or rows, and says why, once.

    Examples:
        >>> import warnings
        >>> import numpy as np
        >>> import radjax as rj
        >>> x = np.random.default_rng(0).normal(size=(200, 2))
        >>> with warnings.catch_warnings(action="ignore", category=rj.MonitorWarning):
        ...     monitor = rj.Monitor(x, x[:, 0] > 0, holdout=(x, x[:, 0] > 0))
        >>> "bound_holdout" in monitor(np.array([1.0, 0.0]))
        False
    """


def describe_evaluation_limit(max_evaluations: int) -> str:
    return (
        f"The monitor has evaluated max_evaluations={max_evaluations:,} models, so bound_holdout "
        "is infinite from now on. A larger max_evaluations costs little."
    )


def describe_omissions(
    measurement: Measurement, metrics: Metrics, omissions: Omissions
) -> list[str]:
    """Return one message about all the metrics that this model lacks, or none."""
    sentences = []
    has_training_bound = any(key.startswith("bound_") and key != "bound_holdout" for key in metrics)
    if measurement.loss and not has_training_bound and not omissions.graph:
        sentences.append(
            f"No bound from the training rows is logged, since {measurement.loss.loss.value!r} has "
            "no Lipschitz constant."
        )
    elif omissions.graph:
        lacks_holdout = measurement.holdout_bound and "bound_holdout" not in metrics
        subject = "No bound" if lacks_holdout else "No bound from the training rows"
        sentences.append(f"{subject} is logged, and no penalty, since {omissions.graph}.")
    elif omissions.dense:
        sentences.append(
            f"The bounds for dense networks are not logged, since {omissions.dense}. The training "
            "rows give bound_graph instead, which is usually far above 1."
        )
    if sentences and not measurement.rows.holdout:
        sentences.append(HOLDOUT_ADVICE)
    if measurement.estimator and "complexity_from_below" not in metrics:
        sentences.append(
            "complexity_from_below is not logged, since it needs a JAX model or a dense "
            "classifier; rj.Parametric measures any module."
        )
    return [" ".join(sentences)] if sentences else []
