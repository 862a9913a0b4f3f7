"""Model selection by structural risk minimization."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from .._core import checks
from .._core.formatting import format_confidence, format_upper_bound
from .._core.result import MAX_DISPLAYED_ROWS, Result
from .._models.readers.weight_arrays import is_weights
from .certificate import Certificate
from .certify import Certifier, certify


class VacuousWarning(Warning):
    """`select` found the bound of every model vacuous.

    Examples:
        >>> import warnings
        >>> import radjax as rj
        >>> with warnings.catch_warnings(action="ignore", category=rj.VacuousWarning):
        ...     rj.select([[1.0], [-1.0]], [[1.0], [-1.0]], [1, 0]).vacuous
        True
    """


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """Certificates for several models, which all hold with probability at least `1 - delta`.

    `rj.select` returns it.

    Attributes:
        best: The index of the model with the smallest bound.
        certificates: One for each model, in order.
        delta: The probability that any of the bounds fails.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> x = np.random.default_rng(0).normal(size=(1000, 2))
        >>> selection = rj.select([np.array([0.0, 1.0]), np.array([1.0, 0.0])], x, x[:, 0] > 0)
        >>> selection.model, selection.bound == min(selection.bounds)
        (array([1., 0.]), True)
    """

    best: int
    certificates: tuple[Certificate, ...]
    delta: float

    @property
    def bounds(self) -> list[float]:
        """The bound of each model, in order."""
        return [certificate.bound for certificate in self.certificates]

    @property
    def certificate(self) -> Certificate:
        """The certificate of the selected model."""
        return self.certificates[self.best]

    @property
    def bound(self) -> float:
        """The bound of the selected model."""
        return self.certificate.bound

    @property
    def model(self) -> Any:
        """The selected model, or with `compress=True` its compressed version."""
        return self.certificate.model

    @property
    def vacuous(self) -> bool:
        """Whether every bound is vacuous."""
        return all(certificate.vacuous for certificate in self.certificates)

    def explain(self) -> str:
        """Describe the selection.

        Returns:
            A table with the bound, theorem and description of each model.
        """
        confidence = format_confidence(self.delta)
        loss = self.certificate.loss
        bounds = "bounds" if loss is None else f"bounds on the mean of {loss!r}"
        lines = [
            f"With probability at least {confidence}, all of these {bounds} hold at once.\n",
            "  model  bound    theorem",
        ]
        for index, certificate in enumerate(self.certificates):
            lines.append(
                f"{self._format_index(index):>7}  {format_upper_bound(certificate.bound):<9}"
                f"{certificate.theorem:<32}{certificate._details.description}"
            )
        summary = (
            f"Model {self.best} has the smallest bound. That is the best guarantee, which need not "
            f"be the smallest {self.certificate._quantity}."
        )
        return "\n".join([*lines, "", self._format_vacuous_message() if self.vacuous else summary])

    def _format_vacuous_message(self) -> str:
        options = "compress=True, or holdout=" if self.certificate.loss is None else "holdout="
        return (
            f"Every bound is vacuous, so they do not show which model is best. Try {options}, or "
            "more rows."
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the selection to JSON-compatible types.

        Returns:
            `best`, `bound`, `vacuous` and `delta`, and the dicts of the `certificates`.
        """
        fields = {name: getattr(self, name) for name in ("best", "bound", "vacuous", "delta")}
        fields["certificates"] = [certificate.to_dict() for certificate in self.certificates]
        return fields

    def _get_records(self) -> list[dict[str, Any]]:
        return [
            {"best": index == self.best} | certificate._get_records()[0]
            for index, certificate in enumerate(self.certificates)
        ]

    def _format_rows(self) -> list[dict[str, str]]:
        return [
            {"": self._format_index(index)} | certificate._format_rows()[0]
            for index, certificate in enumerate(self.certificates[:MAX_DISPLAYED_ROWS])
        ]

    def _format_index(self, index: int) -> str:
        return f"* {index}" if index == self.best else str(index)

    def __repr__(self) -> str:
        suffix = "" if self.certificate.loss is None else f", loss={self.certificate.loss!r}"
        return (
            f"Selection(best={self.best}, bound={format_upper_bound(self.bound)}, "
            f"vacuous={self.vacuous}, delta={self.delta:g}{suffix})"
        )


def select(
    models: Iterable[object], x: ArrayLike, y: ArrayLike, *, delta: float = 0.05, **options: Any
) -> Selection:
    """Select the model with the smallest certified bound.

    The bounds from the training rows hold for all models on one event, so each model is certified
    at `delta`. With `holdout=` or `unlabeled=`, each is certified at `delta / len(models)`, which
    makes this a valid way to choose a model on held-out rows.

    Args:
        models: Fitted models, each of a type that `certify` accepts.
        x: The training rows, dense or sparse.
        y: Their labels.
        delta: The probability that any of the bounds fails.
        **options: The other keyword arguments of `certify`, such as `loss` and `holdout`.

    Returns:
        All the certificates, and the index of the best. If every bound is vacuous, a
        `VacuousWarning` is also issued.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> x = np.random.default_rng(0).normal(size=(1000, 2))
        >>> rj.select([np.array([0.0, 1.0]), np.array([1.0, 0.0])], x, x[:, 0] > 0).best
        1
    """
    is_one_model = isinstance(models, Mapping | str) or hasattr(models, "predict")
    if is_one_model or callable(models) or not isinstance(models, Iterable):
        raise TypeError(f"models must be a list of fitted models, not {type(models).__name__}")
    models = list(models)
    delta = checks.validate_fraction("delta", delta)
    if not models:
        raise ValueError("models is empty")
    checks.get_signature(certify).bind_partial(**options)  # rejects an unknown option
    activation = options.pop("activation", None)
    certifier = Certifier(x, y, **options)
    has_weight_list = any(map(is_weights, models))

    def certify_model(index: int, model_delta: float) -> Certificate:
        model = models[index]
        # In a mixed list, `activation` applies only to the lists of weights.
        model_activation = None if has_weight_list and not is_weights(model) else activation
        try:
            return certifier.certify(model, model_delta, model_activation)
        except (TypeError, ValueError) as error:
            error.add_note(f"This was for models[{index}].")
            raise

    indices = range(len(models))
    uses_new_rows = certifier.holdout is not None or certifier.unlabeled is not None
    event_count = len(models) if uses_new_rows else 1
    certificates = [certify_model(index, delta / event_count) for index in indices]
    # The theorems' classes and codes are for one list of labels, so each list has its own event.
    label_list_count = len({tuple(certificate.classes.tolist()) for certificate in certificates})
    if label_list_count > event_count:
        certificates = [certify_model(index, delta / label_list_count) for index in indices]
    best = min(indices, key=lambda index: list(certificates[index].candidates.values()))
    selection = Selection(best, tuple(certificates), delta)
    if selection.vacuous:
        warnings.warn(selection._format_vacuous_message(), VacuousWarning, stacklevel=2)
    return selection
