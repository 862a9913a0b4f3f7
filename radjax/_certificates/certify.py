"""From a fitted model to its certificate."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._dependence.diagnosis import NearCopiesError, check_pandas_rows
from .._dependence.groups import TimeBlocks, subtract_mixing
from .._dependence.tables import convert_to_comparable_table
from .._dependence.units import Dependence, Units, find_labeled_dependence
from .._losses.base import AbstractLoss
from .._losses.classification import ZeroOne
from .._losses.evaluation import validate_loss
from .._models.read import ParsedModel, parse_model
from .._models.representation import UnsupportedModelError
from .._models.scored_sample import ScoredSample
from .._ops.devices import this_process_only
from .._ops.random import MAX_DRAW_COUNT, Key, get_key_words
from .assembly import (
    CertifiedModel,
    add_holdout_candidate,
    build_certificate,
    describe_holdout_only,
)
from .candidate import Candidate
from .certificate import Certificate
from .compression.image_search import get_row_shape
from .holdout import (
    HOLDOUT,
    HOLDOUT_WEIGHT,
    Holdout,
    RowTestResults,
    TrainingRows,
    inherit_groups,
    parse_holdout,
)
from .loss_labels import advise_regression_loss, convert_loss_labels, has_real_labels
from .overlap import UNLABELED_ROLE
from .theorems.inputs import CertificationInputs
from .theorems.registry import SAMPLING_WEIGHT, THEOREMS, validate_delta
from .training_rows import bound_compressed_model, compute_largest_candidates
lazy from .distillation.certificates import DistillationCertifier
lazy from .distillation.disagreement import validate_unlabeled
lazy from .loss_certificate import certify_loss
lazy from .loss_inputs.composition import compose_with_loss


def certify(
    model: object,
    x: ArrayLike,
    y: ArrayLike,
    *,
    loss: AbstractLoss | None = None,
    delta: float = 0.05,
    holdout: tuple[ArrayLike, ArrayLike] | None = None,
    groups: ArrayLike | TimeBlocks | None = None,
    holdout_groups: ArrayLike | TimeBlocks | None = None,
    unlabeled: ArrayLike | None = None,
    unlabeled_groups: ArrayLike | TimeBlocks | None = None,
    compress: bool = False,
    key: Key = 0,
    draws: int | None = None,
    classes: ArrayLike | None = None,
    activation: str | None = None,
) -> Certificate:
    """Bound a model's error or mean loss on new rows, with probability at least `1 - delta`.

    Each theorem that applies is evaluated at a fixed fraction of `delta`, and the smallest bound is
    returned.

    Args:
        model: A fitted model from scikit-learn, Equinox, Flax NNX or PyTorch, or a list of weights.
            With `holdout`, `unlabeled` or `compress`, it may be any object with `predict`, or a
            function of an array of rows.
        x: The training rows. A SciPy sparse matrix, here or in `holdout`, stays sparse.
        y: Their labels.
        loss: One of `rj.losses`. The default is `ZeroOne()`, the classification error. `CostMatrix`
            gets the predicted class. `Ramp` and `CrossEntropy` get scores: `decision_function`, the
            logarithms of probabilities, or the result of a call. Any other loss gets the result of
            `predict` or of a call, which a regression loss clips to its `target_range`.
        delta: The probability that the bound fails.
        holdout: `(x_test, y_test)`, rows that were not used to train or choose the model. It adds
            the exact binomial bound, or with `loss` the betting bound. That is usually the
            tightest.
        groups: The independent units, if they are not single rows: an identifier for each row, or
            `TimeBlocks`. The bound is then on the error with equal weight for each group. `"rows"`
            declares the rows independent. With None they are tested: repeated rows that may be
            copies raise the bound, and other dependence is an error.
        holdout_groups: The same for the held-out rows. The default is `groups`, unless that holds
            identifiers.
        unlabeled: Rows without labels that were not used to train or choose the model. It adds the
            bound of a compressed copy plus a limit on the copy's disagreement with the model on
            these rows. It is only for the classification error.
        unlabeled_groups: As `holdout_groups`, for the unlabeled rows.
        compress: Whether to search for a model with a short description, and certify that instead.
            It is the certificate's `model`. It is refitted, and may be of a simpler kind. It is
            only for the classification error. With `unlabeled` it has no effect: the model itself
            is certified, and the copy is the certificate's `compressed_model`.
        key: The seed of any sampled signs, and of the search.
        draws: The number of sign vectors for each sampled complexity. By default, a complexity is
            sampled only if that could give the smallest bound.
        classes: The label of each of the model's outputs. The default is the sorted labels of `y`.
        activation: The activation between the layers of a list of weights; `"relu"` by default.

    Returns:
        The bound, with its terms, the other theorems' bounds and its assumptions.

    Raises:
        TypeError: If `model` is not supported and none of `holdout`, `unlabeled` and `compress`
            is passed.
        ValueError: If the rows are dependent, `holdout` overlaps them, or a label or a value of
            `loss` is outside its declared range.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> x = np.random.default_rng(0).normal(size=(1000, 2))
        >>> weights = np.array([1.0, 0.0])
        >>> rj.certify(weights, x, x[:, 0] > 0).bound < 0.05
        True
        >>> y = np.clip(x[:, 0] + 0.1 * x[:, 1], -3, 3)
        >>> loss = rj.losses.Absolute((-3, 3))
        >>> holdout = x[500:], y[500:]
        >>> rj.certify(weights, x[:500], y[:500], loss=loss, holdout=holdout).bound < 0.15
        True
    """
    certifier = Certifier(
        x,
        y,
        holdout,
        groups,
        holdout_groups,
        compress,
        key,
        draws,
        classes,
        loss,
        unlabeled,
        unlabeled_groups,
    )
    return certifier.certify(model, delta, activation)


@dataclasses.dataclass(eq=False)
class Certifier:
    """The arguments of `certify` that several models can have in common, and the tests on them."""

    x: object
    y: object
    holdout: object = None
    groups: object = None
    holdout_groups: object = None
    compress: bool = False
    key: Key = 0
    draws: int | None = None
    classes: object = None
    loss: AbstractLoss | None = None
    unlabeled: object = None
    unlabeled_groups: object = None

    def __post_init__(self) -> None:
        self.key_words = np.asarray(get_key_words(self.key))
        checks.validate_flag("compress", self.compress)
        if self.loss is not None and type(validate_loss(self.loss)) is ZeroOne:
            self.loss = None
        self.unlabeled_groups = inherit_groups(
            self.unlabeled, self.unlabeled_groups, self.groups, UNLABELED_ROLE
        )
        if self.unlabeled is not None:
            validate_unlabeled(self.unlabeled, self.x, self.loss)
            self.compress = False
        if self.loss is not None and self.compress:
            raise ValueError(
                f"compress=True searches for a classifier with a small error, so it does not take "
                f"loss={self.loss!r}. Leave it out; the description length of the model itself is "
                "already a candidate"
            )
        if self.draws is not None:
            self.draws = checks.validate_count("draws", self.draws, MAX_DRAW_COUNT)
        self.holdout_groups = inherit_groups(self.holdout, self.holdout_groups, self.groups)
        # The key is whether the model is a black box, for which x is converted differently.
        self._tested_rows: dict[bool, RowTestResults] = {}

    @this_process_only()
    # Extreme weights correctly give an infinite bound.
    @np.errstate(over="ignore", invalid="ignore")
    def certify(self, model: object, delta: float, activation: str | None) -> Certificate:
        delta = validate_delta(delta)
        model = list(model) if isinstance(model, Iterator) else model
        if checks.is_traced(model, self.x, self.y):
            raise TypeError("rj.certify cannot run under jit, vmap or grad; use rj.Monitor")
        if callable(getattr(self.y, "predict", self.y)):
            raise TypeError(
                f"y must hold labels, but is a {type(self.y).__name__}; the order of the arguments "
                "is (model, x, y)"
            )
        check_pandas_rows("x", self.x, "y", self.y)
        if self.loss is not None:
            composed = compose_with_loss(model, self.x, self.y, self.loss, self.classes, activation)
            tested = self._test_rows(None)
            return certify_loss(model, self.x, self.loss, composed, tested, delta, activation)
        with advise_regression_loss(model, self.y):
            parsed = self._read_model(model, activation)
        tested = self._test_rows(parsed.sample)
        if self.unlabeled is not None or (self.compress and parsed.sample is None):
            distiller = DistillationCertifier(model, parsed, tested, self.key_words, delta)
            if self.unlabeled is None:
                return distiller.certify_copy()
            apply_theorems = functools.partial(self._bound_by_training_rows, model, parsed)
            return distiller.certify_model(self.unlabeled, self.unlabeled_groups, apply_theorems)
        dependence, dependence_error, holdout, _ = tested
        error = dependence_error or parsed.unsupported_error
        sample = parsed.sample if self.compress or not error else None

        mixing_delta = dependence.mixing_delta if sample else 0
        holdout_weight = 0.0
        if holdout:
            mixing_delta += holdout.dependence.mixing_delta
            holdout_weight = HOLDOUT_WEIGHT if parsed.is_readable else 1.0
        available_delta = subtract_mixing(delta, mixing_delta)

        if sample is None:
            remark = describe_holdout_only(error)
            certified = CertifiedModel(
                model, parsed.predict_class_indices, parsed.name, parsed.notes, None, remark
            )
            candidates = {}
        else:
            training_delta = (1 - holdout_weight) * available_delta
            certified, candidates = self._bound_by_training_rows(
                model, parsed, sample, dependence, training_delta
            )
        result = holdout and holdout.evaluate(
            certified.predict_indices, parsed.classes, holdout_weight * available_delta
        )
        if result:
            certified, candidates = add_holdout_candidate(certified, candidates, result)
        weights = {
            theorem.name: theorem.delta_weight * (1 - holdout_weight) for theorem in THEOREMS
        }
        weights[HOLDOUT] = holdout_weight
        return build_certificate(
            certified, parsed.classes, candidates, delta, weights, dependence, result
        )

    def _read_model(self, model: object, activation: str | None) -> ParsedModel:
        """Parse the model. With `compress`, its representation may be inexact."""
        allow_black_box = self.compress or self.holdout is not None or self.unlabeled is not None
        try:
            parsed = parse_model(model, self.x, self.y, self.classes, activation, allow_black_box)
            if parsed.unsupported_error and not allow_black_box:
                raise parsed.unsupported_error
        except UnsupportedModelError as error:
            raise UnsupportedModelError(
                f"{error}. Pass holdout=(x_test, y_test), which works for any model; or "
                "unlabeled=x_new, to bound its error through a compressed copy; or compress=True, "
                "to certify that copy instead"
            ) from error
        return parsed

    def _test_rows(self, sample: ScoredSample | None) -> RowTestResults:
        if tested := self._tested_rows.get(sample is None):
            return tested
        table = convert_to_comparable_table(sample.x if sample else self.x)
        labels = convert_loss_labels(self.loss, "y", self.y, len(table))
        is_real_valued = has_real_labels(self.loss, labels)
        dependence_error = holdout = None
        try:
            dependence = find_labeled_dependence(
                self.x, self.y, table, labels, self.groups, is_real_valued
            )
        except NearCopiesError as error:
            if self.holdout is None or self.compress:
                raise
            # A model that was trained on augmented rows still has a bound from held-out rows.
            dependence = Dependence((Units(len(table)),))
            dependence_error = error
        training = TrainingRows(self.x, table, labels, dependence, is_real_valued)
        if self.holdout is not None:
            rows = parse_holdout(self.holdout, self.x, sample and sample.x.shape[1], self.loss)
            holdout = Holdout.from_rows(*rows, self.holdout_groups, training)
        tested = RowTestResults(dependence, dependence_error, holdout, training)
        self._tested_rows[sample is None] = tested
        return tested

    def _bound_by_training_rows(
        self,
        model: object,
        parsed: ParsedModel,
        sample: ScoredSample,
        dependence: Dependence,
        delta: float,
    ) -> tuple[CertifiedModel, dict[str, Candidate]]:
        alternatives = [
            CertificationInputs(
                sample.map_arrays(units.select_rows),
                units,
                self.key_words,
                self.draws,
                SAMPLING_WEIGHT * delta,
            )
            for units in dependence.alternatives
        ]
        description = f"{parsed.name}, {sample.representation.describe()}"
        original = CertifiedModel(
            model,
            parsed.predict_class_indices,
            description,
            parsed.notes,
            alternatives[0].training_error,
        )
        if self.compress:
            row_shape = get_row_shape(self.x)
            return bound_compressed_model(original, parsed, row_shape, alternatives, delta)
        return original, compute_largest_candidates(alternatives, delta, threshold=1.0)
