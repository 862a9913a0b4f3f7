"""Validation of the settings and the data of every cell, before any cell runs."""

import json

from .._core.suggestions import describe_unknown_name
from . import classes
from .class_losses import resolve_loss
from .components import INJECTED_KEYWORDS, CreationInputs, load_reference, split_name
from .data import DataLoader
from .errors import ConfigError, ErrorList, collect_errors
from .schema import MODELS, DataSettings, EstimateCellSettings, ModelCellSettings, validate_settings
from .settings import (
    Settings,
    exclude_keys,
    get_nested,
    is_composite,
    is_function_reference,
    normalize_key,
    normalize_name,
)
from .splits import DataRequest, DataSplit
from .user_code import UserModules
lazy from .._certificates.loss_labels import has_real_labels
lazy from .model_losses import check_loss_labels, create_loss


class CellValidator:
    """Accumulates the errors of all cells in `errors`, and validates shared settings only once.

    A cell's subject is its function class or its model.
    """

    def __init__(self, modules: UserModules) -> None:
        self.errors: ErrorList = []
        self._modules = modules
        self._subjects: dict[str, Settings] = {}
        self._requests: dict[DataRequest, list[Settings]] = {}  # with the settings of its cells

    def has_setting(self, kind: str, group: Settings, setting: str) -> bool:
        """Return whether `group`, a class, model, kernel or loss, has a parameter `setting`.

        The result is True for an unknown name, which `validate_cell` reports.
        """
        name = normalize_name(get_nested(group, "name"))
        if kind == "model" and name in MODELS:
            return normalize_key(setting) in MODELS[name].model_fields
        return kind == "data" or classes.has_setting(kind, group, setting, self._modules)

    def validate_cell(self, raw_settings: Settings) -> tuple[Settings, DataRequest] | None:
        """Return a cell's settings including defaults, and its data request.

        The result is None or incomplete if this or an earlier call has added to `errors`.
        """
        kinds = [kind for kind in ("class", "model") if raw_settings.get(kind) is not None]
        if len(kinds) != 1:
            message = "a cell needs either a class, to estimate, or a model, to train and certify"
            self.errors.append(("class", message))
        kind = "model" if kinds == ["model"] else "class"
        schema = ModelCellSettings if kind == "model" else EstimateCellSettings
        settings = {"seed": 0}  # so that the data is validated even if other settings are invalid
        with collect_errors(self.errors):
            shared_settings = exclude_keys(raw_settings, "class", "model", "loss")
            settings = validate_settings(schema, shared_settings).model_dump()
        settings[kind] = self._get_subject(kind, raw_settings[kind]) if kinds else {}
        # Without a loss the key is absent, as it is in the ids of stored cells.
        if raw_settings.get("loss") is not None:
            settings["loss"] = self._get_subject("loss", raw_settings["loss"])
        request = self._build_request(raw_settings.get("data"), settings)
        if measure := settings.get("measure"):
            with collect_errors(self.errors, "measure"):
                self._modules.load_function(measure).check_arguments({}, positional=("cell",))
        self._check_conflicts(settings)
        return request and (settings, request)

    def _check_conflicts(self, settings: Settings) -> None:
        for key in filter(settings.get, ("holdout", "unlabeled")):
            if settings["data"]["standardise"]:
                message = (
                    "data.standardise is fitted on the test rows, so they are no longer held out"
                )
                self.errors.append((key, message))
            if settings["data"]["test_rows"] == 0:
                self.errors.append((key, "requires test rows, but data.test_rows is 0"))
        if settings.get("multipliers") == "gaussian" and settings["draws"] == "all":
            message = "cannot be all, because Gaussian multipliers are continuous"
            self.errors.append(("draws", message))

    def _build_request(self, raw_data: object, settings: Settings) -> DataRequest | None:
        try:
            data = validate_settings(DataSettings, raw_data)
        except ConfigError:
            return None  # already reported with the cell's settings
        with collect_errors(self.errors, "data"):
            errors = data.find_conflicts()
            if not errors and data.name and is_function_reference(data.name):
                function = self._modules.load_function(data.name)
                with collect_errors(errors, "arguments"):
                    function.check_arguments(data.arguments, injected=("seed",))
            if errors:
                raise ConfigError(*errors)
            request = DataRequest.from_settings(data, settings, self._modules)
            self._requests.setdefault(request, []).append(settings)
            return request
        return None

    def _get_subject(self, kind: str, raw_subject: object) -> Settings:
        """Return the validated `class`, `loss` or `model` group; it is empty if it has errors."""
        cache_key = json.dumps([kind, raw_subject])
        if cache_key not in self._subjects:
            self._subjects[cache_key] = {}
            with collect_errors(self.errors, kind):
                self._subjects[cache_key] = self._validate_subject(kind, raw_subject)
        return self._subjects[cache_key]

    def _validate_subject(self, kind: str, raw_subject: object) -> Settings:
        if kind != "model":
            resolve = classes.resolve_class if kind == "class" else resolve_loss
            return resolve(raw_subject, self._modules).settings
        name, arguments = split_name(raw_subject, "model: {name: linear}")
        if is_function_reference(name):
            function = load_reference("name", name, self._modules)
            function.check_arguments(arguments, ("x", "y"), injected=INJECTED_KEYWORDS)
            return {"name": name} | arguments
        if (registered_name := normalize_name(name)) not in MODELS:
            raise ConfigError(("name", describe_unknown_name("model", name, MODELS)))
        settings = validate_settings(MODELS[registered_name], arguments).model_dump()
        return {"name": registered_name} | settings

    def _check_class_sample(self, split: DataSplit, settings: Settings) -> None:
        if settings.get("loss") and split.y is None:
            message = "a loss needs labels; set this to the name of their column"
            self.errors.append(("data.label", message))
        with collect_errors(self.errors, "class"):
            classes.reshape_rows(settings.get("class", {}), split.x, self._modules)
            class_only = {"class": settings.get("class")}
            # Operands that do not fit each other or the labels are found by combining them.
            if is_composite(class_only["class"]) and not classes.list_references(class_only):
                inputs = CreationInputs(settings["seed"], split.x.shape[1])
                classes.create_class(class_only, inputs, split.y, split.classes, self._modules)

    def _check_model_sample(
        self, split: DataSplit, settings: Settings, loader: DataLoader, request: DataRequest
    ) -> None:
        if settings.get("loss") == {}:
            return  # already reported; the checks depend on the loss
        is_real_valued = False
        if "loss" in settings:
            error_count = len(self.errors)
            with collect_errors(self.errors, "loss"):
                loss = create_loss(settings, split, self._modules)
                is_real_valued = has_real_labels(loss, split.y)
                self._check_loss_conflicts(settings, loss, is_real_valued)
                check_loss_labels(loss, split)
            if len(self.errors) > error_count:
                return
        with collect_errors(self.errors, "data"):
            loader.check_model_data(request, is_real_valued)

    def _check_loss_conflicts(self, settings: Settings, loss: object, is_real_valued: bool) -> None:
        if loss is not None:
            message = f"bounds only a classifier's error rate, but the loss is {loss!r}"
            self.errors += [
                (key, message) for key in ("compress", "unlabeled") if settings.get(key)
            ]
        if is_real_valued and settings.get("include_flatness"):
            message = f"needs classes for the training error, but the loss is {loss!r}"
            self.errors.append(("include_flatness", message))

    def load_samples(self, loader: DataLoader) -> tuple[dict[DataRequest, str], list[str]]:
        """Load each distinct sample. Return their hashes, and the notes of the file readers."""
        digests = {}
        notes = []
        unreadable_sources = set()
        # Sorting makes requests with the same source adjacent, so that it is read once.
        for request in sorted(self._requests, key=repr):
            if request.source in unreadable_sources:
                continue
            errors: ErrorList = []
            with collect_errors(errors, "data"):
                split, digests[request], sample_notes = loader.load(request)
                notes += sample_notes
                for settings in self._requests[request]:
                    if request.needs_labels:
                        self._check_model_sample(split, settings, loader, request)
                    else:
                        self._check_class_sample(split, settings)
            if any(key in ("data.path", "data.name") for key, _ in errors):
                unreadable_sources.add(request.source)
            self.errors += errors
        return digests, list(dict.fromkeys(notes))
