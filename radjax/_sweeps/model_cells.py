"""A cell with a model: its training, its certificate, its test loss and its measures."""

from pathlib import Path

import numpy as np

from .._certificates.candidate import compute_chance_error
from .._certificates.certificate import Certificate
from .._certificates.certify import certify
from .._certificates.loss_inputs.composition import compose_with_loss
from .._certificates.loss_labels import convert_loss_labels, has_real_labels
from .._dependence.groups import resolve_groups
from .._dependence.units import Units
from .._frameworks.pytree_models import is_stateful_pair
from .._losses.base import AbstractLoss
from .._models.labels import encode_labels
from .._models.read import parse_model
from .._models.readers.frameworks import find_adapter
from .components import CreationInputs
from .file_reads import record_file_reads
from .settings import Settings, exclude_keys, is_function_reference
from .splits import DataSplit
from .training import TrainedModel, fit_model
from .user_code import UserModules
lazy from .._training.measures.public import compute_measures

_CERTIFICATE_FIELDS = ("bound", "vacuous", "theorem", "n", "delta")
_MODEL_KEYS = ("model", "initial_model")  # of the dict that a user's model function may return


def create_model(
    settings: Settings,
    split: DataSplit,
    loss: AbstractLoss | None,
    modules: UserModules,
    read_paths: set[Path],
) -> TrainedModel:
    """Train the cell's model, and add the files that a user's function reads to `read_paths`."""
    spec = settings["model"]
    seed = settings["seed"]
    if not is_function_reference(spec["name"]):
        return fit_model(spec, split, seed, loss if has_real_labels(loss, split.y) else None)
    function = modules.load_function(spec["name"])
    inputs = CreationInputs(seed, split.x.shape[1]).get_injected_keywords()
    with record_file_reads(read_paths):
        result = function(
            split.x.copy(), split.y.copy(), settings=exclude_keys(spec, "name"), **inputs
        )
    if not (isinstance(result, dict) and result.keys() & _MODEL_KEYS):
        return TrainedModel(result)
    if "model" not in result or result.keys() - _MODEL_KEYS:
        raise ValueError(
            f"{spec['name']} must return a model, or a dict with the keys 'model' and "
            f"'initial_model', but its dict has the keys {list(result)}"
        )
    if result["model"] is result.get("initial_model"):
        raise ValueError(
            f"{spec['name']} returns the same object as 'model' and 'initial_model'; "
            "call copy.deepcopy(model) before training"
        )
    return TrainedModel(**result)


def certify_model(
    trained: TrainedModel, loss: AbstractLoss | None, settings: Settings, split: DataSplit
) -> tuple[Certificate, Settings]:
    """Return the certificate, and its fields for the record."""
    certificate = _call_certify(trained, loss, settings, split)
    # A compressed model stores its own labels.
    classes = trained.classes if certificate.model is trained.model else None
    fields = {name: getattr(certificate, name) for name in _CERTIFICATE_FIELDS}
    sizes = {"test_rows": 0 if split.x_test is None else len(split.x_test), "d": split.x[0].size}
    test_risk = certificate.holdout_error
    if test_risk is None and split.x_test is not None:
        test_risk = _compute_test_risk(certificate.model, classes, loss, split)
    if loss is None:
        fields |= {"training_error": certificate.training_error, "test_error": test_risk} | sizes
        fields["guessing_error"] = compute_chance_error(len(certificate.classes))
    else:
        fields |= {"training_loss": certificate.training_loss, "test_loss": test_risk} | sizes
        fields |= {"constant_loss": certificate.constant_loss, "loss_description": repr(loss)}
    fields["description"] = certificate.to_dict()["description"]
    for group in ("terms", "candidates"):
        for name, value in getattr(certificate, group).items():
            fields[f"{group}.{name}"] = float(value)
    return certificate, fields


def _call_certify(
    trained: TrainedModel, loss: AbstractLoss | None, settings: Settings, split: DataSplit
) -> Certificate:
    options = {name: settings[name] for name in ("delta", "draws", "compress")}
    options |= {"key": settings["seed"], "groups": split.groups, "classes": trained.classes}
    if settings["holdout"]:
        options |= {"holdout": (split.x_test, split.y_test), "holdout_groups": split.test_groups}
    if settings["unlabeled"]:
        options |= {"unlabeled": split.x_test, "unlabeled_groups": split.test_groups}
    return certify(trained.model, split.x, split.y, loss=loss, **options)


def _compute_test_risk(
    model: object, classes: np.ndarray | None, loss: AbstractLoss | None, split: DataSplit
) -> float:
    """Return the mean error or loss over the test rows, or their groups as in a holdout bound."""
    row_count = len(split.x_test)
    if loss is None:
        parsed_model = parse_model(model, split.x, split.y, classes, allow_black_box=True)
        label_indices = encode_labels(parsed_model.classes, split.y_test)
        predictions = parsed_model.predict_class_indices(split.x_test)
        values = (predictions != label_indices) | (label_indices < 0)
    else:
        function = compose_with_loss(model, split.x, split.y, loss, classes, None)
        labels = convert_loss_labels(loss, "y_test", split.y_test, row_count)
        values = function.compute_losses(split.x_test, labels)
    grouping = resolve_groups("data.groups", split.test_groups, split.x_test, row_count)
    units = Units.from_grouping(grouping, row_count) if grouping else Units(row_count)
    return float(units.compute_mean(values))


def measure_model(
    trained: TrainedModel, loss: AbstractLoss | None, settings: Settings, split: DataSplit
) -> Settings:
    """Return the generalization measures, of which a model without weight arrays has none."""
    model = trained.model
    if not (is_stateful_pair(model) or find_adapter(model).supports_monitor(model)):
        return {}
    measures = compute_measures(
        model,
        split.x,
        None if has_real_labels(loss, split.y) else split.y,
        trained.initial_model,
        include_flatness=settings["include_flatness"],
        classes=trained.classes,
        key=settings["seed"],
    )
    return {name: value.item() for name, value in measures.items()}
