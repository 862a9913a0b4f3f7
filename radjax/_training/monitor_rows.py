"""From the data arguments of a monitor to validated rows, their tests, and a `Measurement`."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._certificates.holdout import (
    Holdout,
    TrainingRows,
    inherit_groups,
    parse_holdout,
    resolve_holdout_units,
)
from .._certificates.loss_labels import (
    convert_loss_labels,
    has_real_labels,
)
from .._core.arrays import Rows, convert_to_array
from .._core.dict_rows import convert_to_dict_rows
from .._core.tables import is_scipy_sparse
from .._dependence.diagnosis import NearCopiesError, check_pandas_rows
from .._dependence.groups import INDEPENDENT_ROWS, subtract_mixing
from .._dependence.tables import convert_to_comparable_table
from .._dependence.units import Dependence, Units, find_labeled_dependence
from .._frameworks.packed_rows import RowPacking
from .._losses.base import AbstractLoss
from .._losses.classification import ClassificationLoss, CostMatrix
from .._losses.evaluation import compute_constant_loss
from .._models.labels import REGRESSION_ADVICE, Labels, encode_labels
from .._ops.tiling import sample_row_indices
from .complexity_estimator import ComplexityLowerEstimator
from .holdout_bound import HOLDOUT_DELTA_WEIGHT, HoldoutBound
from .loaders import describe_subset, is_loader, read_loader
from .loss_metrics import MonitoredLoss, StaticLoss
from .margin_metrics import RowStatistics
from .measurement import Measurement, MeasureOptions, Splits
from .rows import LabeledRows

PROBE_COUNT = 64
MAX_LABEL_ROUNDING = 1e-4  # relative to the labels' spread


class Sample(NamedTuple):
    """Rows in the caller's format and as an array, and their labels in both forms."""

    x: Any
    rows: Rows
    y: Any
    labels: np.ndarray


@dataclasses.dataclass
class MonitorRows:
    """Reads and tests the rows. `notices` says which metrics they cannot give, and why."""

    groups: Any
    holdout_groups: Any
    classes: Any
    loss: AbstractLoss | None
    key_words: np.ndarray
    packing: RowPacking | None = None
    notices: list[str] = dataclasses.field(default_factory=list)

    def read_loader(self, name: str, loader: object, groups: object) -> tuple[Any, np.ndarray]:
        has_groups = not (groups is None or isinstance(groups, str))
        x, y, row_count = read_loader(name, loader, self.key_words, has_groups)
        if len(y) < row_count:
            self.notices.append(describe_subset(name, len(y), row_count))
        return x, y

    def _pack_rows(self, name: str, x: Any) -> Any:
        if is_scipy_sparse(x):
            raise TypeError(
                f"{name} is a sparse matrix, but a Monitor keeps dense rows on the device; "
                "pass .toarray(), or call rj.certify, which takes sparse rows"
            )
        if not isinstance(x, Mapping):
            return x
        rows = convert_to_dict_rows(name, x)
        if name == "x":
            self.packing = RowPacking.from_rows(rows)
        if self.packing is None:
            raise TypeError(f"{name} is a dict of arrays, but x is not")
        return self.packing.pack(name, rows)

    def read_training(self, x: Any, y: Any) -> Sample:
        if y is None and is_loader(x):
            x, y = self.read_loader("x", x, self.groups)
        elif is_loader(x) and not isinstance(x, list | tuple):
            raise TypeError("x is a loader, which yields its own labels, so y must be None")
        x = self._pack_rows("x", x)
        rows = convert_to_array("x", x)
        if y is None:
            return Sample(x, rows, None, np.zeros(len(rows)))
        check_pandas_rows("x", x, "y", y)
        labels = convert_loss_labels(self.loss, "y", y, len(rows))
        if has_real_labels(self.loss, labels):
            if self.classes is not None:
                raise ValueError(f"classes= is for classes, but loss={self.loss!r} takes numbers")
        elif self.classes is None and labels.dtype.kind == "f" and len(np.unique(labels % 1)) > 2:
            raise ValueError(
                f"y holds fractions, which are not classes; for regression, {REGRESSION_ADVICE}"
            )
        return Sample(x, rows, y, labels)

    def read_holdout(self, holdout: Any, training: Sample) -> Sample:
        if is_loader(holdout):
            groups = inherit_groups(holdout, self.holdout_groups, self.groups)
            holdout = self.read_loader("holdout", holdout, groups)
        if isinstance(holdout, tuple | list) and len(holdout) == 2:
            holdout = self._pack_rows("the holdout's x", holdout[0]), holdout[1]
        x, labels = parse_holdout(holdout, training.x, training.rows[0].size, self.loss)
        rows = convert_to_array("the holdout's x", x).reshape(-1, *training.rows.shape[1:])
        return Sample(x, rows, holdout[1], labels)

    def _test_training(self, sample: Sample, has_holdout: bool) -> tuple[TrainingRows, bool]:
        """Return the rows with their dependence, and whether they give a bound."""
        # Without labels there is no bound, so the rows need no test.
        groups = INDEPENDENT_ROWS if sample.y is None and self.groups is None else self.groups
        table = convert_to_comparable_table(np.asarray(sample.rows).reshape(len(sample.rows), -1))
        is_real = has_real_labels(self.loss, sample.labels)
        is_valid = True
        try:
            dependence = find_labeled_dependence(
                sample.x, sample.y, table, sample.labels, groups, is_real
            )
        except NearCopiesError as error:
            if not has_holdout:
                raise
            dependence, is_valid = Dependence((Units(len(table)),)), False
            self.notices.append(f"The bounds from the training rows are infinite: {error}")
        return TrainingRows(sample.x, table, sample.labels, dependence, is_real), is_valid

    def _build_holdout_bound(
        self, holdout: Sample, training: TrainingRows, delta: float, max_evaluations: int
    ) -> HoldoutBound | None:
        """Return None for rows that fail a test, whose error is still logged."""
        groups = inherit_groups(holdout, self.holdout_groups, self.groups)
        try:
            tested = Holdout.from_rows(holdout.x, holdout.labels, groups, training)
            delta = subtract_mixing(HOLDOUT_DELTA_WEIGHT * delta, tested.dependence.mixing_delta)
        except ValueError as error:
            self.notices.append(f"bound_holdout is not logged: {error}")
            return None
        return HoldoutBound.from_alternatives(tested.list_alternatives(), delta, max_evaluations)

    def _build_loss(
        self, loss: AbstractLoss, samples: Splits, labels: Labels | None, units: Units
    ) -> MonitoredLoss:
        targets = constant_loss = None
        encoded = samples.training.labels
        output_count = encoded[:1].size
        if labels is None:
            targets = Splits(*(sample and jnp.array(sample.labels) for sample in samples))
            _check_label_precision(encoded, np.asarray(targets.training))
        else:
            known = labels.y if labels.declared_classes is None else labels.declared_classes
            output_count = max(len(np.unique(known)), 2)
            if isinstance(loss, CostMatrix):
                output_count = len(loss.costs)
            encoded = encode_labels(labels.resolve_classes(output_count), labels.y)
        # A user's loss may need a prediction of another length, which only the model determines.
        with contextlib.suppress(*(() if loss.has_proved_range else (Exception,))):
            if labels is None or isinstance(loss, ClassificationLoss):
                selected = units.select_rows(encoded)
                constant = compute_constant_loss(loss, selected, output_count, units.weights)
                constant_loss = jnp.asarray(np.float64(constant))
        return MonitoredLoss(StaticLoss.from_loss(loss), targets, constant_loss, output_count)

    def build_measurement(
        self,
        samples: Splits,
        delta: float,
        max_evaluations: int,
        estimator: ComplexityLowerEstimator | None,
        options: MeasureOptions,
    ) -> Measurement:
        training, holdout = samples
        groups = inherit_groups(holdout, self.holdout_groups, self.groups)
        tested, is_valid = self._test_training(training, holdout is not None)
        dependence = tested.dependence
        delta = subtract_mixing(delta, dependence.mixing_delta)
        host_rows = np.asarray(training.rows)
        row_count = len(host_rows)
        labels = None
        if training.y is not None and not tested.is_real_valued:
            labels = Labels.from_arguments(None, training.y, row_count, self.classes)

        def copy_to_device(sample: Sample) -> LabeledRows:
            classes = np.zeros(len(sample.rows)) if labels is None else sample.labels
            return LabeledRows.from_arrays(sample.rows, classes)

        holdout_units = holdout and resolve_holdout_units(holdout.x, groups, dependence)
        rows = Splits(*(sample and copy_to_device(sample) for sample in samples))
        probes = host_rows[sample_row_indices(row_count, min(PROBE_COUNT, row_count))]
        return Measurement(
            rows=rows,
            probes=jnp.asarray(probes, rows.training.x.dtype),
            alternatives=tuple(
                RowStatistics.from_rows(host_rows, units) for units in dependence.alternatives
            ),
            holdout_units=jax.tree.map(jnp.asarray, holdout_units),
            holdout_bound=holdout
            and self._build_holdout_bound(holdout, tested, delta, max_evaluations),
            loss=self.loss
            and self._build_loss(self.loss, samples, labels, dependence.alternatives[0]),
            log_inverse_delta=jnp.asarray(np.float64(-math.log(delta) if is_valid else math.inf)),
            estimator=estimator,
            key_words=jnp.asarray(self.key_words),
            has_classes=labels is not None,
            declared_classes=labels and _convert_to_tuple(labels.declared_classes),
            categories=labels and _convert_to_tuple(labels.categories),
            options=options,
        )


def _check_label_precision(labels: np.ndarray, rounded: np.ndarray) -> None:
    labels = labels.astype(np.float64)
    error, spread = abs(labels - rounded).max(), np.ptp(labels)
    if error > MAX_LABEL_ROUNDING * spread > 0:
        raise ValueError(
            f"y changes by {error:.3g} in {rounded.dtype}, but its labels span only {spread:.3g}; "
            "subtract a fixed offset from the labels and the predictions, or enable jax_enable_x64"
        )


def _convert_to_tuple(labels: np.ndarray | None) -> tuple[Hashable, ...] | None:
    return None if labels is None else tuple(labels.tolist())
