"""The functions that a learning algorithm returns when it is fitted to the multipliers."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike
lazy from scipy import sparse

from .._core import checks
from .._core.arrays import Rows
from .._core.module import Module
from .._core.types import AnyArray
from .._ops.multipliers import BatchShape, MultiplierBatch, load_dense_draws
from .._ops.random import get_key_words
from .._solvers.ascent import Ascent
from .._solvers.parameterizations.base import Parameterization
from .._solvers.parameterizations.discrete import OracleParameterization
from .base import FunctionClass
from .learner_fit import EstimatorFitter, Fitter, FunctionFitter, Sample
from .learner_pool import predict_draws
from .profile import BoundQuery, Profile
from .restriction import ClassInfo, Restriction, ValueRange
from .suprema import Suprema, SupremumOptions
from .trees.stumps import SIGN_RANGE

MAX_JOB_COUNT = 4096
BATCH_SHAPE = BatchShape(group_count=8, group_width=128)
BYTES_PER_MULTIPLIER = 32  # float64, with the copies that remove duplicate draws


class Estimator(Protocol):
    @property
    def fit(self) -> Callable[..., object]: ...

    @property
    def predict(self) -> Callable[..., ArrayLike]: ...


class Learner(FunctionClass):
    """The predictions, -1 or +1, that a learning algorithm can make on its training rows.

    For each draw, the learner is fitted once to the multipliers' signs, weighted by their sizes.
    With random signs, that is the random-labels experiment of Zhang et al. (2017): a training
    accuracy of `a` gives `2 |2a - 1|` in the default convention, so 2 means memorization. The value
    is a lower bound on the complexity of any class that contains the learner's models. Nothing is
    proved about the learner, so the upper bound is that of all functions with values -1 and +1.

    Each draw seeds every `random_state` that is None, and the global generators of Python, NumPy
    and PyTorch's CPU. `x` may be an array with rows of any shape, a pandas DataFrame or a SciPy
    sparse matrix.

    Args:
        estimator: a scikit-learn-style classifier, which is cloned for each fit; a regressor, whose
            predictions are thresholded at 0; or a function `fit_predict(x, labels, weights)` that
            returns -1 or +1 for each row of `x`. The function also receives `seed`, if it has that
            parameter. An estimator with no `sample_weight` is fitted to the signs alone.
        n_jobs: the number of processes, each with one thread; -1 is one per core, as in joblib.
            With 1, the fits run in the calling thread, and the learner may use its own threads.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> x = np.random.default_rng(0).normal(size=(100, 3))
        >>> rj.rademacher(rj.Learner(DecisionTreeClassifier()), x, key=0, draws=8).value
        2.0
        >>> shallow = rj.Learner(DecisionTreeClassifier(max_depth=2))
        >>> rj.rademacher(shallow, x, key=0, draws=8).value < 1
        True
    """

    fitter: Fitter = eqx.field(static=True)
    n_jobs: int = eqx.field(static=True)

    sign_valued: ClassVar[bool] = True
    requires_table: ClassVar[bool] = False
    accepts_sparse: ClassVar[bool] = True
    accepts_frames: ClassVar[bool] = True

    def __init__(self, estimator: Estimator | Callable[..., ArrayLike], n_jobs: int = -1) -> None:
        self.fitter = _create_fitter(estimator)
        self.n_jobs = validate_job_count(n_jobs)

    @property
    def estimator(self) -> Any:
        """The unfitted copy of the estimator, or the function."""
        return self.fitter.learner

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return LearnerRestriction(self, len(x), LearnerOracle.from_sample(self, x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return OracleParameterization(LearnerOracle.from_sample(self, x), len(x), True, SIGN_RANGE)

    def value_range(self) -> ValueRange:
        return SIGN_RANGE

    def describe(self) -> str:
        return f"Learner({self.fitter.description})"


def validate_job_count(n_jobs: object) -> int:
    if count := checks.validate_count("n_jobs", n_jobs, MAX_JOB_COUNT, -MAX_JOB_COUNT):
        return count
    raise ValueError("n_jobs must be a number of processes, or -1 for one per core, not 0")


def _create_fitter(estimator: Any) -> Fitter:
    if isinstance(estimator, type):
        name = estimator.__name__
        raise TypeError(f"estimator is the Python type {name}; call it, as in {name}()")
    name = type(estimator).__name__
    if hasattr(estimator, "fit") and hasattr(estimator, "predict"):
        return EstimatorFitter.from_estimator(estimator)
    if not callable(estimator):
        raise TypeError(
            "estimator must have the methods fit and predict, or be a function "
            f"fit_predict(x, labels, weights), but is a {name}"
        )
    if isinstance(estimator, eqx.Module) or hasattr(estimator, "named_parameters"):
        raise TypeError(
            f"estimator is a model ({name}), not a learning algorithm; pass a function "
            "fit_predict(x, labels, weights) that trains it, or use rj.Parametric"
        )
    is_partial = isinstance(estimator, functools.partial)
    name = getattr(estimator.func if is_partial else estimator, "__name__", name)
    signature = checks.get_signature(estimator)
    accepts_seed = "seed" in signature.parameters and not (
        is_partial and "seed" in estimator.keywords
    )
    try:
        signature.bind("x", "labels", "weights", **({"seed": 0} if accepts_seed else {}))
    except TypeError as error:
        raise TypeError(
            f"estimator must be callable as fit_predict(x, labels, weights), but {name} has the "
            f"parameters ({', '.join(signature.parameters)}): {error}"
        ) from None
    return FunctionFitter(estimator, name, accepts_seed)


@dataclasses.dataclass(eq=False)
class _HostSample:
    """A DataFrame or a sparse matrix, as a value that `jit` treats as static."""

    value: Sample


class LearnerOracle(Module):
    """The learner on one sample. Under a trace, it runs on the host through a callback."""

    learner: Learner
    x: AnyArray | None
    host_sample: _HostSample | None = eqx.field(static=True)

    @classmethod
    def from_sample(cls, learner: Learner, x: Rows) -> LearnerOracle:
        if (frame := getattr(x, "frame", None)) is not None:
            return cls(learner, None, _HostSample(frame))
        if hasattr(x, "tocsr"):
            return cls(learner, None, _HostSample(sparse.csr_array(x)))
        return cls(learner, x if checks.is_traced(x) else np.asarray(x), None)

    def __call__(self, multipliers: Array) -> Array:
        """The member for (n,) multipliers, in the search over a nonlinear composite."""
        nonzero_multipliers = jnp.where(multipliers.any(), multipliers, 1)
        return self.predict_under_trace(nonzero_multipliers, get_key_words(0))

    def predict_on_host(self, multipliers: np.ndarray, key: AnyArray) -> np.ndarray:
        """The (draws, n) predictions. Equal draws share a fit, and a draw of zeros gives zeros."""
        x = self.host_sample.value if self.host_sample else np.asarray(self.x)
        if isinstance(x, np.ndarray) and not np.isdtype(x.dtype, ("bool", "numeric")):
            x = x.astype(np.float32)  # from bfloat16
        first_indices: dict[bytes, int] = {}
        sources = [
            first_indices.setdefault(draw.tobytes(), index)
            for index, draw in enumerate(multipliers)
        ]
        indices = [index for index in first_indices.values() if multipliers[index].any()]
        seed = zlib.crc32(np.asarray(key).tobytes())
        predictions = np.zeros(multipliers.shape, np.int8)
        predictions[indices] = predict_draws(
            self.learner.fitter, x, multipliers[indices], seed, self.learner.n_jobs
        )
        return predictions[sources]

    def predict_under_trace(self, multipliers: Array, key: AnyArray) -> Array:
        """The predictions for (..., n) multipliers. They are piecewise constant in the inputs."""
        arguments = lax.stop_gradient((self.x, multipliers, key))
        callback = functools.partial(_predict_for_callback, self.learner, self.host_sample)
        result = jax.ShapeDtypeStruct(multipliers.shape, jnp.float32)
        # `expand_dims` makes a batch of draws one call, whose fits run in parallel.
        return jax.pure_callback(callback, result, *arguments, vmap_method="expand_dims")


def _predict_for_callback(
    learner: Learner, host_sample: _HostSample | None, x: Any, multipliers: Any, key: Any
) -> np.ndarray:
    """Each `vmap` adds a leading axis to every argument, of size 1 if it is not mapped."""
    x, multipliers, key = jax.tree.map(np.asarray, (x, multipliers, key))
    axis_count = key.ndim - 1
    outer_shape = np.broadcast_shapes(key.shape[:-1], () if x is None else x.shape[:axis_count])
    inner_shape = multipliers.shape[axis_count:]
    shape = *np.broadcast_shapes(outer_shape, multipliers.shape[:axis_count]), *inner_shape
    multipliers = np.broadcast_to(multipliers.astype(np.float64), shape)
    predictions = np.full(shape, np.nan, np.float32)
    for index in np.ndindex(outer_shape):
        rows = None if x is None else np.broadcast_to(x, outer_shape + x.shape[axis_count:])[index]
        pairs = zip(index, outer_shape, strict=True)
        selection = tuple(slice(None) if size == 1 else position for position, size in pairs)
        draws = multipliers[selection]
        if np.isfinite(draws).all() and (rows is None or np.isfinite(rows).all()):
            words = np.broadcast_to(key, (*outer_shape, key.shape[-1]))[index]
            oracle = LearnerOracle(learner, rows, host_sample)
            signs = oracle.predict_on_host(draws.reshape(-1, shape[-1]), words)
            predictions[selection] = signs.reshape(draws.shape)
    return predictions


class LearnerRestriction(Restriction):
    function_class: Learner
    oracle: LearnerOracle

    supports_absolute: ClassVar[bool] = True

    @property
    def info(self) -> ClassInfo:
        method = "one fit to the multipliers' signs"
        if self.function_class.fitter.is_weighted:
            return ClassInfo("lower_bound", f"{method}, weighted by their sizes")
        return ClassInfo("lower_bound", f"{method}, unweighted: fit takes no sample_weight")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return BATCH_SHAPE.fit_to_memory(BYTES_PER_MULTIPLIER * self.row_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """The member f that is fitted to s attains |s.f|, so no fit to -s is needed.

        No member is known before a fit, so there is no baseline, and a signed value may be
        negative. It is at most the supremum, which is all that the lower confidence limit assumes.
        """
        if checks.is_tracing():
            (group,) = batch.groups
            multipliers = load_dense_draws(group, self.row_count, jnp.result_type(float))
            predictions = self.oracle.predict_under_trace(multipliers, options.key)
        else:
            groups = [
                load_dense_draws(group, self.row_count, float, on_host=True)[: group.draw_count]
                for group in batch.groups
            ]
            multipliers = np.concatenate(groups)
            predictions = self.oracle.predict_on_host(multipliers, options.key)
        values = (multipliers * predictions).sum(1)
        return Suprema(abs(values) if options.absolute else values)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """The bounds for all 2^n vectors of signs: each supremum is at most sum_i |s_i|."""
        norm = math.sqrt(self.row_count)
        return Profile(
            bounds={"the range of the values": float(self.row_count)},
            envelope=norm,
            width=norm,
            seen=SIGN_RANGE,
            log_count=self.row_count * math.log(2),
        )
