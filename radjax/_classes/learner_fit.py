"""One fit of a user's learner. Worker processes import this module, so it imports no JAX."""

import abc
import dataclasses
import os
import re
import threading
import time
import warnings
import zlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np
lazy import sklearn
lazy from scipy import sparse
lazy from sklearn import base, utils
lazy from sklearn.utils import validation

from .._core.seeding import seed_global_generators

type Sample = Any  # a NumPy array, a pandas DataFrame or a SciPy CSR array

MAX_DESCRIPTION_LENGTH = 120
PARENT_POLL_SECONDS = 0.5


@dataclasses.dataclass(eq=False)
class Fitter(abc.ABC):
    """Maps one draw of multipliers to the learner's predictions on the sample."""

    learner: Any
    description: str

    @abc.abstractmethod
    def fit_and_predict(
        self, x: Sample, signs: np.ndarray, weights: np.ndarray, seed: int
    ) -> np.ndarray:
        """Return the learner's outputs, which `predict_draw` validates."""

    @property
    def is_weighted(self) -> bool:
        """Whether the learner receives the sizes of the multipliers."""
        return True

    def prepare_run(self, is_single_threaded: bool) -> Fitter:
        """Return the fitter for one batch of draws."""
        return self

    def predict_draw(self, x: Sample, multipliers: np.ndarray, key: int) -> np.ndarray:
        """Return (n,) int8 signs. The seed depends only on `key` and the multipliers' signs."""
        signs = np.where(multipliers < 0, -1, 1)
        weights = np.abs(multipliers)
        is_used = weights > 0
        seed = zlib.crc32(np.packbits(multipliers < 0), key) >> 1
        negative_count = np.count_nonzero(multipliers < 0)
        positive_count = np.count_nonzero(is_used) - negative_count
        seed_global_generators(seed)
        try:
            outputs = self.fit_and_predict(x, signs, weights, seed)
        except Exception as error:
            # Many learners reject labels of one class, which a constant fits best.
            if isinstance(error, ValueError) and not (negative_count and positive_count):
                return np.full(len(signs), -1 if negative_count else 1, np.int8)
            raise ValueError(
                f"the learner {self.description} raised {type(error).__name__}: {error} "
                f"(x has shape {x.shape}, with {positive_count:,} positive and "
                f"{negative_count:,} negative labels)"
            ) from error
        return self._validate_outputs(outputs, is_used)

    def _validate_outputs(self, outputs: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        if outputs.shape != is_used.shape:
            result = "None" if outputs.tolist() is None else f"shape {outputs.shape}"
            raise ValueError(
                f"the learner {self.description} must return one prediction per row of x, "
                f"shape {is_used.shape}, but returned {result}"
            )
        is_positive = outputs == 1
        is_invalid = is_used & ~is_positive & (outputs != (False if outputs.dtype == bool else -1))
        if is_invalid.any():
            index = is_invalid.argmax()
            raise ValueError(
                f"the learner {self.description} must predict -1 or +1, but predicted "
                f"{outputs.item(index)!r} at row {index}. Convert scores with "
                "np.where(scores >= 0, 1, -1), and the labels 0 and 1 with 2 * labels - 1"
            )
        return np.where(is_positive, np.int8(1), np.int8(-1))


@dataclasses.dataclass(eq=False)
class FunctionFitter(Fitter):
    """Calls `learner(x, labels, weights)`. Rows with a zero multiplier have the weight 0."""

    accepts_seed: bool

    def fit_and_predict(
        self, x: Sample, signs: np.ndarray, weights: np.ndarray, seed: int
    ) -> np.ndarray:
        # PyTorch warns about a read-only array and writes to it, so only a copy protects `x`.
        rows = np.array(x) if isinstance(x, np.ndarray) else x.copy()
        keywords = {"seed": seed} if self.accepts_seed else {}
        return _convert_outputs(self.learner(rows, signs, weights, **keywords))


@dataclasses.dataclass(eq=False)
class EstimatorFitter(Fitter):
    """Fits a clone of `learner` to the rows with a nonzero multiplier."""

    weight_keyword: str | None  # of `fit`
    seed_parameters: tuple[str, ...]  # each `random_state` that is None
    thread_parameters: tuple[str, ...]  # each `n_jobs` that may start threads
    is_regressor: bool
    is_pairwise: bool  # x is a matrix of kernel values or distances
    sklearn_config: dict[str, Any] = dataclasses.field(default_factory=dict)
    negative_label: int | None = None  # -1 or 0; the first fit of a run determines it

    @classmethod
    def from_estimator(cls, estimator: Any) -> EstimatorFitter:
        template: Any = base.clone(estimator, safe=hasattr(estimator, "get_params"))
        parameters = template.get_params() if hasattr(template, "set_params") else {}

        def list_parameters(name: str, predicate: Callable[[Any, Any], bool]) -> tuple[str, ...]:
            paths = ((path, *path.rpartition("__")) for path in parameters)
            return tuple(
                path
                for path, owner, _, leaf in paths
                if leaf == name and predicate(parameters.get(owner, template), parameters[path])
            )

        try:
            tags = utils.get_tags(template)
        except AttributeError:
            tags = None
        return cls(
            template,
            _describe_estimator(template),
            weight_keyword=_find_weight_keyword(template),
            seed_parameters=list_parameters("random_state", lambda _, value: value is None),
            thread_parameters=list_parameters("n_jobs", _starts_threads),
            is_regressor=bool(tags and tags.estimator_type == "regressor"),
            is_pairwise=bool(tags and tags.input_tags.pairwise),
        )

    @property
    def is_weighted(self) -> bool:
        return self.weight_keyword is not None

    def prepare_run(self, is_single_threaded: bool) -> EstimatorFitter:
        # `weight_keyword` has the syntax that applies without metadata routing.
        return dataclasses.replace(
            self,
            thread_parameters=self.thread_parameters if is_single_threaded else (),
            sklearn_config=sklearn.get_config() | {"enable_metadata_routing": False},
        )

    def fit_and_predict(
        self, x: Sample, signs: np.ndarray, weights: np.ndarray, seed: int
    ) -> np.ndarray:
        """A classifier gets the labels -1 and +1, or 0 and 1 if it needs those, as XGBoost does."""
        labels = signs[weights > 0]
        if self.is_regressor:
            scores = self._fit_clone(x, signs, weights, seed)
            return np.where(scores >= 0, 1, np.where(scores < 0, -1, scores))
        if (labels == labels[0]).all():
            return np.full(len(signs), labels[0])
        if self.negative_label != 0:
            try:
                outputs = self._fit_clone(x, signs, weights, seed)
            except Exception:
                if self.negative_label == -1:
                    raise
            else:
                if self.negative_label == -1 or not (outputs == 0).any():
                    self.negative_label = -1
                    return outputs
        outputs = self._fit_clone(x, np.maximum(signs, 0), weights, seed)
        self.negative_label = 0
        return np.where(outputs == 0, -1, outputs)

    def _fit_clone(
        self, x: Sample, labels: np.ndarray, weights: np.ndarray, seed: int
    ) -> np.ndarray:
        estimator: Any = base.clone(self.learner, safe=False)
        parameters = {name: seed ^ index for index, name in enumerate(self.seed_parameters)}
        if parameters := parameters | dict.fromkeys(self.thread_parameters, 1):
            estimator.set_params(**parameters)
        training_rows = x
        if not weights.all():
            indices = np.flatnonzero(weights)
            if self.is_pairwise:
                x = getattr(x, "iloc", x)[:, indices]
            training_rows = getattr(x, "iloc", x)[indices]
            labels = labels[indices]
            weights = weights[indices]
        # Unit weights are omitted: with any `sample_weight`, forests resample differently.
        keyword = self.weight_keyword
        keywords = {keyword: weights} if keyword and (weights != 1).any() else {}
        with sklearn.config_context(**self.sklearn_config):
            estimator.fit(_protect_rows(training_rows), labels, **keywords)
            return _convert_outputs(estimator.predict(_protect_rows(x)))


def _describe_estimator(estimator: object) -> str:
    description = " ".join(repr(estimator).split())
    if len(description) > MAX_DESCRIPTION_LENGTH:
        description = re.sub(r"\w+=None, ", "", description)  # XGBoost lists its defaults
    if len(description) > MAX_DESCRIPTION_LENGTH or " at 0x" in description:
        return f"{type(estimator).__name__}(...)"
    return description


def _find_weight_keyword(estimator: Any) -> str | None:
    """Return the keyword of `estimator.fit` that reaches the final step's `sample_weight`."""
    if validation.has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if hasattr(type(estimator), "named_steps"):  # a pipeline
        name, final_step = estimator.steps[-1]
        keyword = _find_weight_keyword(final_step)
        return keyword and f"{name}__{keyword}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a parameter search
        return _find_weight_keyword(estimator.estimator)
    return None


def _starts_threads(estimator: object, n_jobs: int | None) -> bool:
    """For LightGBM, `n_jobs=None` means every physical core, whatever OpenMP's limit is."""
    return n_jobs is not None or type(estimator).__module__.startswith("lightgbm")


def _protect_rows(x: Sample) -> Sample:
    """Return `x` so that an estimator with `copy=False` cannot modify the caller's data."""
    if hasattr(x, "tocsr"):
        return sparse.csr_matrix(x, copy=True)  # LightGBM cannot predict on a `csr_array`
    if not isinstance(x, np.ndarray):
        return x.copy()
    view = x.view(np.ndarray)
    view.flags.writeable = False
    return view


def _convert_outputs(outputs: Any) -> np.ndarray:
    is_tensor = hasattr(outputs, "detach")  # possibly on a GPU, or with a gradient
    return np.asarray(outputs.tolist() if is_tensor else outputs)


def predict_in_worker(
    warning_filters: list[Any], index: int, fitter: Fitter, x: Sample, draw: np.ndarray, key: int
) -> tuple[int, np.ndarray]:
    warnings.resetwarnings()
    cast(list[Any], warnings.filters).extend(warning_filters)
    return index, fitter.predict_draw(x, draw, key)


def load_fitter(fitter: Fitter) -> None:
    """Do nothing. To unpickle `fitter`, a worker imports the learner's modules."""


def initialize_worker(parent_id: int, code_version: object) -> None:
    """Make this worker exit when its parent does, even if the parent is killed.

    joblib replaces its workers when these arguments change, which is the use of `code_version`.
    """

    def wait_for_parent_exit() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=wait_for_parent_exit, daemon=True).start()
