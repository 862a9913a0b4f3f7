"""Selection or generation of a cell's training and test rows."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._dependence.groups import INDEPENDENT_ROWS, TimeBlocks
from .errors import ConfigError
from .schema import SYNTHETIC_DATASETS, DataSettings
from .settings import Settings, get_nested, is_function_reference, iterate_classes
from .sources import SOURCE_KEYS, DataSource, compute_moments
from .user_code import UserModules

MAX_SYNTHETIC_ENTRIES = 2**32
DEFAULT_TEST_FRACTION = 0.25
DEFAULT_SYNTHETIC_TEST_ROWS = 10_000
_ROW_STREAM, _FEATURE_STREAM, _TRAINING_STREAM, _TEST_STREAM = range(4)  # of random numbers


class DataRequest(NamedTuple):
    """The hashable settings that determine a cell's sample."""

    source: str  # the settings in SOURCE_KEYS, as JSON
    is_synthetic: bool
    row_count: int | None
    feature_count: int | None
    test_size: float  # a count, or a fraction below 1
    label_noise: float
    standardize: bool
    seed: int  # 0 if it has no effect, so that cells with different seeds share the sample
    is_gram_matrix: bool
    needs_labels: bool
    groups: TimeBlocks | str | None  # None if they come from a column

    @classmethod
    def from_settings(
        cls, data: DataSettings, settings: Settings, modules: UserModules
    ) -> DataRequest:
        source = {key: getattr(data, key) for key in SOURCE_KEYS}
        is_synthetic = data.name in SYNTHETIC_DATASETS
        needs_labels = "model" in settings
        seed = settings["seed"] if data.seed is None else data.seed
        name = source["name"]
        if is_function_reference(name) and "seed" in modules.load_function(name).parameters:
            source["arguments"] = {"seed": seed} | data.arguments
        test_size = data.test_rows
        if test_size is None and needs_labels:
            test_size = DEFAULT_SYNTHETIC_TEST_ROWS if is_synthetic else DEFAULT_TEST_FRACTION
        groups = None
        if data.block_size:
            groups = TimeBlocks(data.block_size, data.block_gap, data.block_beta)
        elif data.groups == INDEPENDENT_ROWS:
            groups = source["groups"]
            source["groups"] = None
        return cls(
            json.dumps(source),
            is_synthetic,
            data.rows,
            data.features,
            test_size or 0,
            data.noise,
            data.standardise,
            seed if data.rows or data.features or test_size else 0,
            any(
                get_nested(group, "kernel.name") == "precomputed"
                for group in iterate_classes(settings.get("class"))
            ),
            needs_labels,
            groups,
        )

    def count_test_units(self, unit_count: int) -> int:
        return math.ceil(self.test_size * unit_count) if self.test_size < 1 else int(self.test_size)

    def create_generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


class DataSplit(NamedTuple):
    """A cell's sample. The fields are hashed in this order into the cell's id."""

    x: np.ndarray
    y: Any  # None without labels
    x_test: Any  # None without test rows
    y_test: Any
    classes: Any  # of the whole source, so that a model's outputs do not depend on the subsample
    groups: Any = None  # in the form that the estimators and `certify` accept
    test_groups: np.ndarray | None = None


def split_source(source: DataSource, request: DataRequest) -> DataSplit:
    """Return a seeded random subsample of the rows and features of `source`.

    A smaller subsample is a prefix of a larger one, so that cells share their draws. Test rows
    come from the end of the permutation. A unit is a row, or a whole group if the source has a
    column of groups. Time blocks keep the order of the rows.
    """
    x = source.x
    groups = source.groups
    unit_count = len(x) if groups is None else groups.max() + 1
    test_count = request.count_test_units(unit_count)
    training_count = request.row_count or max(unit_count - test_count, 1)
    feature_count = request.feature_count or x.shape[1]
    classes = source.distinct_labels

    errors = []
    if training_count + test_count > unit_count:
        unit_name = "rows" if groups is None else "groups"
        message = f"{training_count:,} {unit_name} are requested, but the data has {unit_count:,}"
        if test_count:
            message += f", of which {test_count:,} are reserved for testing"
        errors.append(("rows" if request.row_count else "test_rows", message))
    if feature_count > x.shape[1]:
        message = f"{feature_count:,} features are requested, but the data has {x.shape[1]:,}"
        errors.append(("features", message))
    if request.is_gram_matrix and x.shape != (len(x), len(x)):
        errors.append(("", f"a Gram matrix must be square, but the data has shape {x.shape}"))
    if request.needs_labels and classes is None:
        errors.append(("label", "a model needs labels; set this to the name of their column"))
    if errors:
        raise ConfigError(*errors)

    columns = slice(None)
    if feature_count < x.shape[1]:
        columns = request.create_generator(_FEATURE_STREAM).permutation(x.shape[1])[:feature_count]

    def select_units(units: np.ndarray | None) -> tuple[np.ndarray, Any, Any]:
        """Return the features, labels and groups of `units`, where None selects all rows."""
        rows = slice(None)
        if units is not None:
            rows = units if groups is None else np.flatnonzero(np.isin(groups, units))
        return (
            x[rows][:, rows if request.is_gram_matrix else columns],
            None if source.y is None else source.y[rows],
            None if groups is None else groups[rows],
        )

    training_units = x_test = y_test = test_groups = None
    if training_count < unit_count:
        order = np.arange(unit_count)
        if not isinstance(request.groups, TimeBlocks):
            request.create_generator(_ROW_STREAM).shuffle(order)
        training_units = order[:training_count]
        if test_count:
            x_test, y_test, test_groups = select_units(order[-test_count:])
    x_train, y_train, training_groups = select_units(training_units)
    split = DataSplit(x_train, y_train, x_test, y_test, classes, training_groups, test_groups)
    return _standardize(split, request, lambda: (moment[columns] for moment in source.moments))


def generate_synthetic_split(request: DataRequest) -> DataSplit:
    """Each column has its own random stream, so a smaller sample is a submatrix of a larger one."""
    distribution = json.loads(request.source)["name"]
    row_count = request.row_count or 0
    feature_count = request.feature_count or 0
    test_count = request.count_test_units(row_count)
    entry_count = (row_count + test_count) * feature_count
    if entry_count > MAX_SYNTHETIC_ENTRIES:
        message = (
            f"synthetic data may have at most 2**32 entries, not {entry_count:,}; "
            "store a larger sample in a .npy file"
        )
        raise ConfigError(("rows", message))

    def generate_rows(stream: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        columns = np.empty((feature_count, count), np.float32)
        scores = 0
        for number, column in enumerate(columns, 1):
            generator = request.create_generator(stream, number)
            if distribution == "normal":
                column[:] = generator.standard_normal(count)
            else:
                column[:] = generator.uniform(-1, 1, count)
            if distribution == "signs":
                column[:] = np.where(column < 0, -1, 1)
            scores += column / math.sqrt(number)
        is_flipped = request.create_generator(stream, 0).random(count) < request.label_noise
        return np.ascontiguousarray(columns.T), np.not_equal(scores > 0, is_flipped).astype(int)

    training = generate_rows(_TRAINING_STREAM, row_count)
    test = generate_rows(_TEST_STREAM, test_count) if test_count else (None, None)
    split = DataSplit(*training, *test, np.arange(2))
    return _standardize(split, request, lambda: compute_moments(split.x))


def _standardize(
    split: DataSplit, request: DataRequest, get_default_moments: Callable[[], Iterable[np.ndarray]]
) -> DataSplit:
    """Scale the columns if `request.standardize` is set.

    The scaling is fitted on the test rows, since fitting it on training rows invalidates a
    certificate. With no model and no test rows, it uses `get_default_moments()`.
    """
    if not request.standardize:
        return split
    if not (request.test_size or request.needs_labels):
        mean, deviation = get_default_moments()
    elif split.x_test is None or len(split.x_test) < 2:
        message = "is fitted on the test rows, so data.test_rows must select at least 2"
        raise ConfigError(("standardise", message))
    else:
        mean, deviation = compute_moments(split.x_test)

    def scale_rows(x: np.ndarray) -> np.ndarray:
        return ((x - mean) / deviation).astype(np.float32)

    x_test = None if split.x_test is None else scale_rows(split.x_test)
    return split._replace(x=scale_rows(split.x), x_test=x_test)
