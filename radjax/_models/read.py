"""From a user's model and training rows to its classes, its predictions and its representation."""

import contextvars
import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import detach_tensor
from .._core.tables import Table, is_scipy_sparse, map_dense_tiles
from .agreement import find_disagreements
from .forest import Forest
from .kernel_machine import KernelMachine
from .labels import (
    Labels,
    OutputDecoder,
    decode_scores,
    encode_labels,
    format_labels,
    infer_output_decoder,
)
from .plain_model import ColumnNames, PlainModel, get_column_names
from .readers.adapter import FrameworkAdapter, ModelInputs, get_model_name, slice_user_rows
from .readers.frameworks import find_adapter, read_model
from .readers.weight_arrays import WeightArrayAdapter, read_orientations
from .representation import ModelRepresentation, UnsupportedModelError, map_row_chunks
from .scored_sample import ScoredSample

MAX_PROBE_ROWS = 4096  # training rows from which a black-box model's output encoding is inferred
MAX_OUTPUT_ENTRIES = 2**22  # scores that one call of a model returns
MIN_CALL_ROWS = 1024
MAX_KERNEL_CHECK_MULTIPLICATIONS = 5 * 10**8  # libsvm predicts far slower than `KernelMachine`
MAX_DENSIFIED_CHECK_ENTRIES = 2**30  # over all tiles, for a model that takes only dense rows
MIN_CHECK_ROWS = 128
TIE_RTOL = 1e-3  # of the median absolute margin
VOTE_TIE_ATOL = 1e-9  # trees' votes are of order 1, and are summed in float64

type Predictor = Callable[[Any], np.ndarray]  # from rows in the user's own type to class indices


class ParsedModel(NamedTuple):
    """What `certify` needs to know about a model.

    Attributes:
        name: that of the model's class or function.
        classes: the label of each class.
        predict_class_indices: the model's own predictions, as indices into `classes`.
        notes: the assumptions under which the model was read.
        sample: the representation on the training rows, or None for a black-box model.
        unsupported_error: why there is no sample, or why it disagrees with the model.
        is_readable: whether the model's structure is supported, which does not depend on the rows.
        columns: the column names of the training rows.
        checked_predictions: the model's own class indices on every `check_stride`-th training row.
    """

    name: str
    classes: np.ndarray
    predict_class_indices: Predictor
    notes: tuple[str, ...]
    sample: ScoredSample | None = None
    unsupported_error: Exception | None = None
    is_readable: bool = True
    columns: ColumnNames = None
    checked_predictions: np.ndarray | None = None
    check_stride: int = 1

    def build_plain_model(self, sample: ScoredSample, code: str | None = None) -> PlainModel:
        feature_count = sample.x.shape[1]
        return PlainModel(sample.representation, self.classes, feature_count, code, self.columns)


def count_rows(name: str, x: Any) -> int:
    try:
        return x.shape[0] if hasattr(x, "shape") else len(x)
    except TypeError, IndexError:
        raise TypeError(f"{name} must be an array of rows, not {type(x).__name__}") from None


def parse_model(
    model: object,
    x: Any,
    y: object,
    classes: object = None,
    activation: str | None = None,
    allow_black_box: bool = False,
) -> ParsedModel:
    """Read `model`, and compare its representation with its own predictions on `x`.

    If there is no representation, the cause is raised unless `allow_black_box` is set.
    """
    labels = Labels.from_arguments(model, y, count_rows("x", x), classes)
    adapter = find_adapter(model, activation)
    inputs = ModelInputs(x)
    if isinstance(adapter, WeightArrayAdapter):
        parsed = _parse_weights(model, inputs.rows, labels, activation)
    elif isinstance(model, PlainModel) and not model._takes_encoded_rows:
        parsed = _parse_plain_model(model, inputs, labels)
    else:
        parsed = _parse_framework_model(adapter, model, inputs, labels, allow_black_box)
    return parsed._replace(columns=get_column_names(x))


def _parse_framework_model(
    adapter: FrameworkAdapter,
    model: object,
    inputs: ModelInputs,
    labels: Labels,
    allow_black_box: bool,
) -> ParsedModel:
    adapter.validate_model(model)
    name = get_model_name(model)
    compute_outputs = functools.partial(compute_own_outputs, adapter, model)
    try:
        representation, output_map = read_model(model, inputs)
        representation.check_finite()
        rows = inputs.rows
    except (TypeError, ValueError) as error:
        if not allow_black_box:
            raise
        # Only training rows determine the decoder, so the model is independent of held-out rows.
        stride = math.ceil(len(labels.y) / MAX_PROBE_ROWS)
        outputs = compute_outputs(slice_user_rows(inputs.x, slice(None, None, stride)))
        classes = labels.resolve_classes(outputs.shape[1] if outputs.ndim == 2 else None)
        decoder, notes = infer_output_decoder(outputs, classes)
        predict = _build_predictor(compute_outputs, decoder, len(classes))
        is_readable = not isinstance(error, UnsupportedModelError)
        return ParsedModel(name, classes, predict, adapter.notes + notes, None, error, is_readable)

    classes = labels.resolve_classes(representation.class_count)
    notes = adapter.notes
    if output_map is None:
        decoder = functools.partial(encode_labels, classes)
    else:
        decoder = functools.partial(decode_scores, threshold=output_map.threshold)
        notes += (_describe_class_order(classes),)
    predict = _build_predictor(compute_outputs, decoder, representation.output_count)

    y = encode_labels(classes, labels.y)
    is_densified = _requires_dense_tiles(adapter, model, inputs.x)
    stride = _choose_check_stride(representation, rows, is_densified)
    checked = inputs.x if stride == 1 else slice_user_rows(inputs.x, slice(None, None, stride))
    scores, predictions = compute_scores_and_call(representation, rows, lambda: predict(checked))
    sample = ScoredSample.from_rows(representation, rows, y, scores)
    try:
        notes += (_check_agreement(sample, predictions, stride),)
    except UnsupportedModelError as error:
        return ParsedModel(name, classes, predict, notes, sample, error)
    sample.is_error[::stride] = predictions != y[::stride]
    return ParsedModel(
        name, classes, predict, notes, sample, checked_predictions=predictions, check_stride=stride
    )


def compute_scores_and_call(
    representation: ModelRepresentation, x: Table, call_model: Callable[[], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of `representation` on `x`, and the result of `call_model`.

    Trees predict on one core, so they run beside their representation. Other models use BLAS.
    """
    if not isinstance(representation, Forest):
        return representation.compute_scores(x), call_model()
    with ThreadPoolExecutor(1) as pool:
        scores = pool.submit(contextvars.copy_context().run, representation.compute_scores, x)
        outputs = call_model()
        return scores.result(), outputs


def _requires_dense_tiles(adapter: FrameworkAdapter, model: object, x: object) -> bool:
    return is_scipy_sparse(x) and not adapter.accepts_sparse_rows(model, x)


def compute_own_outputs(adapter: FrameworkAdapter, model: object, x: object) -> np.ndarray:
    """Return the model's own outputs, of shape (n,), or (n, k) with k > 1."""
    if _requires_dense_tiles(adapter, model, x):
        return map_dense_tiles(functools.partial(compute_own_outputs, adapter, model), x)
    outputs = np.asarray(detach_tensor(adapter.call_model(model, x)))
    expected_count = count_rows("x", x)
    if outputs.ndim not in (1, 2) or len(outputs) != expected_count:
        raise ValueError(
            f"`model` must return a label or scores for each of {expected_count:,} rows, "
            f"but returned shape {outputs.shape}"
        )
    return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs


def map_user_chunks(function: Callable[[Any, slice], np.ndarray], x: Any, width: int) -> np.ndarray:
    """Concatenate `function(x[rows], rows)`, which computes `width` entries for each row.

    `x` has the user's own type, so it is sliced only if the entries for all its rows are many.
    """
    row_count = count_rows("x", x)
    chunk_size = max(MAX_OUTPUT_ENTRIES // width, MIN_CALL_ROWS)
    if row_count <= chunk_size:
        return function(x, slice(None))
    return map_row_chunks(
        lambda rows: function(slice_user_rows(x, rows), rows), row_count, chunk_size
    )


def _build_predictor(
    compute_outputs: Callable[[Any], np.ndarray], decoder: OutputDecoder, output_count: int
) -> Predictor:
    def predict(x: Any) -> np.ndarray:
        return map_user_chunks(lambda chunk, _: decoder(compute_outputs(chunk)), x, output_count)

    return predict


def _choose_check_stride(representation: ModelRepresentation, x: Table, is_densified: bool) -> int:
    """Return the spacing of the rows on which the model itself is evaluated."""
    if isinstance(representation, KernelMachine):
        # The size of sparse centers is the number of their stored entries.
        max_rows = MAX_KERNEL_CHECK_MULTIPLICATIONS // max(representation.centers.size, 1)
    elif is_densified:
        max_rows = MAX_DENSIFIED_CHECK_ENTRIES // x.shape[1]
    else:
        return 1
    return math.ceil(len(x) / max(max_rows, MIN_CHECK_ROWS))


def _check_agreement(sample: ScoredSample, predictions: np.ndarray, stride: int) -> str:
    """Raise if `predictions` on every `stride`-th row disagree; else return what stays assumed."""
    representation = sample.representation

    def compute_tolerance(margins: np.ndarray) -> float | np.floating:
        if isinstance(representation, Forest):
            return VOTE_TIE_ATOL
        return TIE_RTOL * np.median(np.abs(margins))

    scores = sample.scores[::stride]
    disagrees = find_disagreements(representation, scores, predictions, compute_tolerance)
    description = representation.describe()
    if disagrees.any():
        raise UnsupportedModelError(
            f"read as {description}, the model does not reproduce its own predictions on "
            f"{disagrees.sum():,} of {len(scores):,} rows, the first being row "
            f"{stride * disagrees.argmax()}; it computes another function, or has large rounding "
            "errors, as with 16-bit floats or large offsets"
        )
    if stride == 1:
        return describe_agreement(description)
    return describe_agreement(description, f"{len(scores):,} evenly spaced rows")


def describe_agreement(description: str, checked_rows: str = "all the rows") -> str:
    """Return the assumption that the model equals the representation with this `description`."""
    return (
        f"On new rows the model computes what it was read as, {description}, apart from rounding. "
        f"That was checked on {checked_rows}."
    )


def _describe_class_order(classes: np.ndarray) -> str:
    suffix = "; a positive single score selects the second" if len(classes) == 2 else ""
    return f"The model's scores are for the labels {format_labels(classes)}, in that order{suffix}."


def _parse_plain_model(model: PlainModel, inputs: ModelInputs, labels: Labels) -> ParsedModel:
    """The model is its own representation, so there is nothing to compare."""
    representation = model._representation
    classes = labels.resolve_classes(representation.class_count)
    representation.check_finite()
    y = encode_labels(classes, labels.y)
    sample = ScoredSample.from_rows(representation, inputs.rows, y, model._compute_scores(inputs.x))
    return ParsedModel(get_model_name(model), classes, model.predict_class_indices, (), sample)


def _parse_weights(model: object, x: Table, labels: Labels, activation: str | None) -> ParsedModel:
    """Square matrices are (inputs, outputs). Raise if their transposes make far fewer errors."""
    declared = labels.declared_classes
    class_count = len(np.unique(labels.y) if declared is None else declared)
    inputs = ModelInputs(x, class_count, activation)
    (network, note), *alternatives = read_orientations(model, inputs)
    network.check_finite()
    classes = labels.resolve_classes(network.class_count)
    sample = ScoredSample.from_rows(network, x, encode_labels(classes, labels.y))
    for transposed, _ in alternatives:
        if transposed.class_count != network.class_count:
            continue
        transposed_errors = ScoredSample.from_rows(transposed, x, sample.y).is_error
        if transposed_errors.sum() < sample.is_error.sum() * 0.7 - 5:
            raise ValueError(
                "the weights fit x in both orientations. They are read as (inputs, outputs), which "
                f"gives an error of {sample.is_error.mean():.1%}, but their transposes give "
                f"{transposed_errors.mean():.1%}; pass each W.T"
            )
    predict = PlainModel(network, classes, x.shape[1]).predict_class_indices
    return ParsedModel("weights", classes, predict, (note, _describe_class_order(classes)), sample)
