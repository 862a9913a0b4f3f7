"""Loading, hashing and caching of the sample that a cell requests."""

import functools
import json
from typing import NamedTuple

import numpy as np

from .._core.arrays import hash_arrays, is_sparse
from .._io.missing_codes import find_undeclared_code
from .advice import GROUPS_ADVICE
from .errors import ConfigError
from .settings import Settings
from .sources import DataSource, read_source, resolve_data_path
from .sparse_data import densify_for_standardization, get_hashed_form
from .splits import DataRequest, DataSplit, generate_synthetic_split, split_source
from .user_code import UserModules

MAX_FRACTIONAL_LABELS = 20


class LoadedSample(NamedTuple):
    split: DataSplit
    digest: str
    notes: tuple[str, ...]


class DataLoader:
    """Caches the two latest sources and samples. Cells are sorted so that this is sufficient."""

    def __init__(self, modules: UserModules) -> None:
        self._modules = modules
        self._read_source = functools.lru_cache(2)(self._read_source)
        self._create_sample = functools.lru_cache(2)(self._create_sample)

    def load(self, request: DataRequest) -> LoadedSample:
        """Return the requested sample, whose arrays are read-only."""
        return self._create_sample(request, self._get_file_version(request))

    def describe_dependence(self, request: DataRequest, is_real_valued: bool = False) -> str | None:
        """Return an error message if rows without declared groups appear to be dependent."""
        if request.is_synthetic or request.groups or json.loads(request.source)["groups"]:
            return None
        source = self._read_source(request.source, self._get_file_version(request))
        evidence = (
            source.regression_dependence_evidence if is_real_valued else source.dependence_evidence
        )
        return evidence and f"{evidence}. {GROUPS_ADVICE}"

    def check_model_data(self, request: DataRequest, is_real_valued: bool) -> None:
        """Raise a ConfigError unless the labeled source suits a regressor, or else a classifier."""
        if request.is_synthetic:
            return
        source = self._read_source(request.source, self._get_file_version(request))
        if is_real_valued:
            _check_missing_labels(source, json.loads(request.source))
        else:
            _check_discrete_labels(source)
        if message := self.describe_dependence(request, is_real_valued):
            raise ConfigError(("", message))

    def _get_file_version(self, request: DataRequest) -> object:
        """Return a cache key that changes on any write to a memory-mapped data file."""
        path = resolve_data_path(json.loads(request.source), self._modules.config_directory)
        if path and path.suffix.lower() == ".npy" and path.exists():
            status = path.stat()
            return status.st_mtime_ns, status.st_size
        return None

    def _read_source(self, source_json: str, file_version: object) -> DataSource:
        return read_source(json.loads(source_json), self._modules)

    def _create_sample(self, request: DataRequest, file_version: object) -> LoadedSample:
        is_transformed = request.feature_count or request.standardize or request.test_size
        if request.is_gram_matrix and (request.is_synthetic or is_transformed):
            message = (
                "a Gram matrix must come from a file or a function, and does not support "
                "data.features, data.standardise or data.test_rows"
            )
            raise ConfigError(("", message))
        if request.is_synthetic:
            split = generate_synthetic_split(request)
            notes = ()
        else:
            source = self._read_source(request.source, file_version)
            split = split_source(densify_for_standardization(source, request), request)
            notes = source.notes
        hashed_arrays = []
        for array in split:
            if is_sparse(array):
                hashed_arrays.append(get_hashed_form(array))
            elif array is not None:
                array.flags.writeable = False
                hashed_arrays.append(array.astype(str) if array.dtype == object else array)
        if request.groups:
            hashed_arrays.append(np.array(repr(request.groups)))
            split = split._replace(groups=request.groups)
        return LoadedSample(split, hash_arrays(*hashed_arrays), notes)


def _check_discrete_labels(source: DataSource) -> None:
    labels = source.distinct_labels
    assert labels is not None
    is_fractional = labels.dtype.kind == "f" and bool((labels % 1).any())
    if is_fractional and len(labels) > min(MAX_FRACTIONAL_LABELS, len(source.x) / 2):
        message = (
            f"a classifier needs classes, but the labels are {len(labels):,} distinct numbers; "
            "for regression, write loss: {name: absolute, target_range: [low, high]}"
        )
        raise ConfigError(("label", message))


def _check_missing_labels(source: DataSource, source_settings: Settings) -> None:
    """The file reader checks only the features, since a number such as 999 may name a class."""
    assert source.y is not None
    if not source_settings["path"] or source.y.dtype.kind not in "iuf":
        return
    if position := find_undeclared_code(source.y[:, None], source_settings["real_values"] or ()):
        code = source.y[position[0]]
        message = (
            f"the labels include {code!s}, a common code for a missing value, which does not fit "
            f"the others; declare it with data.missing_values: {code!s}, or if it is a real value, "
            f"with data.real_values: {code!s}"
        )
        raise ConfigError(("label", message))
