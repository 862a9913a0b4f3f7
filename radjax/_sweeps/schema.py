"""The settings of a config, with their types, limits and defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from .._core.suggestions import describe_unknown_name
from .errors import ConfigError, ErrorList
from .settings import (
    PRESENTATION_KEYS,
    SWEEP_SECTIONS,
    Settings,
    is_function_reference,
    normalize_key,
    normalize_name,
)

SYNTHETIC_DATASETS = ("normal", "uniform", "signs")
DATASETS = ("penguins", "fashion-mnist", *SYNTHETIC_DATASETS)
FILE_OPTIONS = (
    "columns",
    "ignore",
    "header",
    "label",
    "sheet",
    "array",
    "table",
    "encoding",
    "drop_missing",
    "missing_values",
    "real_values",
)
MAX_DRAW_COUNT = 2**26
_MEASURE_HINT = "the key for your own function is 'measure', with no s"
# Invalid keys for which string similarity would not find the intended one.
_KEY_SYNONYMS = {
    "estimator": "multipliers",
    "kind": "multipliers",
    "key": "seed",
    "n": "rows",
    "d": "features",
    "file": "path",
    "na_values": "missing_values",
    "target": "label",
    "lr": "learning_rate",
    "sweep": "grid",
    "ablation": "ablate",
    "ablations": "ablate",
    "start": "from",
    "stop": "to",
    "flatness": "include_flatness",
}


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _wrap_in_list(value: object) -> object:
    return value if value is None or isinstance(value, list) else [value]


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return _wrap_in_list(value)


def _validate_choice(kind: str, choices: tuple[str, ...], value: object) -> str:
    name = normalize_name(value)
    if name not in choices:
        raise ValueError(describe_unknown_name(kind, str(value), choices))
    return name


def _build_choice_validator(kind: str, *choices: str) -> BeforeValidator:
    return BeforeValidator(lambda value: _validate_choice(kind, choices, value))


FiniteFloat = Annotated[float, BeforeValidator(_reject_boolean), Field(allow_inf_nan=False)]
NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
Fraction = Annotated[NonNegativeFloat, Field(gt=0, lt=1)]
Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Count = Annotated[Integer, Field(ge=1, lt=2**31)]
StepCount = Annotated[Count, Field(le=10**6)]
Seed = Annotated[Integer, Field(ge=0, lt=2**63)]
CountOrAll = Annotated[
    Count | None, BeforeValidator(lambda count: None if str(count).lower() == "all" else count)
]
LabelList = Annotated[list[str] | None, BeforeValidator(_wrap_in_list)]
ColumnList = Annotated[list[str] | None, BeforeValidator(_split_commas)]
NumberList = Annotated[list[FiniteFloat] | None, BeforeValidator(_split_commas)]


class SettingsGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, settings: object) -> Settings:
        if not isinstance(settings, Mapping):
            raise ValueError(f"must be a group of settings, not {settings!r}")
        return {normalize_key(key): value for key, value in settings.items()}


class DataSettings(SettingsGroup):
    path: str | None = Field(default=None, min_length=1)
    name: str | None = None
    arguments: Settings = {}
    columns: ColumnList = None
    ignore: ColumnList = None
    header: bool | None = None
    label: str | None = None
    sheet: str | None = None
    array: str | None = None
    table: Count | None = None
    encoding: str | None = None
    drop_missing: bool = False
    missing_values: NumberList = None
    real_values: NumberList = None
    groups: str | None = None
    block_size: Count | None = None
    block_gap: Integer = Field(default=0, ge=0, lt=2**31)
    block_beta: NonNegativeFloat | None = Field(default=None, lt=1)
    keep: LabelList = None
    positive: LabelList = None
    rows: CountOrAll = None
    features: CountOrAll = None
    test_rows: NonNegativeFloat | None = None
    noise: NonNegativeFloat = Field(default=0, le=1)
    standardise: bool = False
    seed: Seed | None = None

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str | None) -> str | None:
        if name is None or is_function_reference(name):
            return name
        return _validate_choice("dataset", DATASETS, name)

    @field_validator("test_rows")
    @classmethod
    def _validate_test_rows(cls, size: float | None) -> float | None:
        if size and size > 1 and size % 1:
            raise ValueError(f"must be an integer row count, or a fraction below 1, not {size}")
        return size

    def find_conflicts(self) -> ErrorList:
        """Return an error for each setting that the data source lacks or does not support."""
        if self.path and self.name:
            return [("", f"set either path={self.path!r} or name={self.name!r}, not both")]
        if not (self.path or self.name):
            return [("", f"set a path, or a name: {', '.join(DATASETS)} or module:function")]
        is_synthetic = self.name in SYNTHETIC_DATASETS
        is_table = self.name in (None, "penguins")
        scopes = [
            (FILE_OPTIONS, is_table, "a file or the penguins"),
            (["arguments"], is_function_reference(self.name), "data from module:function"),
            (
                ["groups"],
                is_table or self.groups == "rows",
                'a file or the penguins, unless it is "rows"',
            ),
            (["block_size"], self.groups is None, "data without groups"),
            (["block_gap", "block_beta"], self.block_size, "data with a block_size"),
            (["noise"], is_synthetic, "synthetic data"),
            (["keep", "positive"], not is_synthetic, "data that is not synthetic"),
        ]
        errors = [
            (key, f"applies only to {scope}")
            for keys, is_applicable, scope in scopes
            for key in keys
            if getattr(self, key) and not is_applicable
        ]
        return errors + [
            (key, "is required for synthetic data")
            for key in ("rows", "features")
            if is_synthetic and getattr(self, key) is None
        ]


class SolverSettings(SettingsGroup):
    steps: StepCount = 500
    restarts: Count | None = Field(default=None, le=4096)
    optimizer: Annotated[
        str, _build_choice_validator("optimizer", "default", "adam", "sgd", "rmsprop")
    ] = "default"
    learning_rate: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _check_learning_rate(self) -> SolverSettings:
        if (self.optimizer == "default") != (self.learning_rate is None):
            raise ValueError(
                "the default optimizer takes no learning_rate, and every other requires one, "
                f"but optimizer={self.optimizer} and learning_rate={self.learning_rate}"
            )
        return self


class CellSettings(SettingsGroup):
    """The settings of every cell, other than the `class`, `loss` and `model` groups."""

    data: DataSettings
    seed: Seed = 0
    delta: Fraction = 0.05
    draws: object = None
    measure: str | None = None

    @field_validator("draws")
    @classmethod
    def _validate_draws(cls, draws: Any) -> int | Literal["all"] | None:
        text = str(draws).lower()
        if text in ("auto", "none"):
            return None
        if text == "all" and cls is EstimateCellSettings:
            return "all"
        if type(draws) not in (int, float) or not 1 <= draws <= MAX_DRAW_COUNT or draws % 1:
            raise ValueError(
                f"must be auto, all, or an integer from 1 to {MAX_DRAW_COUNT:,}, not {draws!r}"
            )
        return int(draws)

    @field_validator("measure", mode="before")
    @classmethod
    def _validate_measure(cls, reference: object) -> object:
        if reference is None or is_function_reference(reference):
            return reference
        message = f"must have the form module:function, not {reference!r}"
        if isinstance(reference, bool) and cls is ModelCellSettings:
            message += "; the key for the built-in generalization measures is 'measures', with an s"
        raise ValueError(message)


class EstimateCellSettings(CellSettings):
    multipliers: Annotated[
        str, _build_choice_validator("multipliers", "rademacher", "gaussian", "discrepancy")
    ] = "rademacher"
    convention: Annotated[
        str, _build_choice_validator("convention", "bartlett", "koltchinskii", "mohri")
    ] = "bartlett"
    rtol: Fraction = 0.01
    solver: SolverSettings = Field(default_factory=SolverSettings)


class ModelCellSettings(CellSettings):
    compress: bool = False
    holdout: bool = False
    unlabeled: bool = False
    measures: bool = False
    include_flatness: bool = False

    @field_validator("measures", mode="before")
    @classmethod
    def _reject_function_reference(cls, value: object) -> object:
        if is_function_reference(value):
            raise ValueError(f"must be true or false, not {value!r}; {_MEASURE_HINT}")
        return value


_SECTION_KEYS = ("class", "model", "loss", *SWEEP_SECTIONS, *PRESENTATION_KEYS)
TOP_LEVEL_KEYS = {
    *_SECTION_KEYS,
    *EstimateCellSettings.model_fields,
    *ModelCellSettings.model_fields,
}


class LinearModelSettings(SettingsGroup):
    steps: StepCount = 1000
    batch: Count = Field(default=256, le=4096)
    learning_rate: NonNegativeFloat = 0.01
    weight_decay: NonNegativeFloat = 0
    penalty: NonNegativeFloat = 0


class NetworkModelSettings(LinearModelSettings):
    widths: Annotated[
        list[Annotated[Count, Field(le=2**16)]],
        BeforeValidator(_wrap_in_list),
        Field(max_length=64),
    ]
    activation: Annotated[
        str, _build_choice_validator("activation", "relu", "tanh", "sigmoid", "gelu", "silu", "elu")
    ] = "relu"


class TreeModelSettings(SettingsGroup):
    depth: Count | None = None
    leaves: Annotated[Count, Field(ge=2)] | None = None


MODELS = {"linear": LinearModelSettings, "mlp": NetworkModelSettings, "tree": TreeModelSettings}


class PresentationSettings(SettingsGroup):
    title: str | None = None
    plots: list[Annotated[list[str], BeforeValidator(_wrap_in_list)]] = []


class AxisRange(SettingsGroup):
    """An arithmetic or geometric progression from `from` to `to`, inclusive."""

    start: int | float = Field(alias="from")
    to: int | float
    step: Annotated[int | float, Field(gt=0)] | None = None
    factor: Annotated[int | float, Field(gt=1)] | None = None


def validate_settings[Group: SettingsGroup](schema: type[Group], settings: object) -> Group:
    """Return `settings` as an instance of `schema`, or raise a ConfigError with every error."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(*(_convert_error(schema, entry) for entry in error.errors())) from None


def _convert_error(schema: Any, error: Mapping[str, Any]) -> tuple[str, str]:
    """Convert one of pydantic's error records to a dotted key and a message."""
    # The location also has list indices and the member names of unions.
    path = [part for part in error["loc"] if isinstance(part, str) and part not in ("int", "float")]
    match error["type"]:
        case "extra_forbidden":
            for name in path[:-1]:
                schema = schema.model_fields[name].annotation
            message = _describe_unknown_key(schema, path[-1])
        case "value_error":
            message = str(error["ctx"]["error"])
        case "missing":
            message = "is required"
        case _:
            message = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
    return ".".join(path), message


def _describe_unknown_key(schema: type[SettingsGroup], key: str) -> str:
    valid_keys = [field.alias or name for name, field in schema.model_fields.items()]
    intended_key = _KEY_SYNONYMS.get(key, key)
    if issubclass(schema, CellSettings):
        valid_keys += _SECTION_KEYS
        is_estimate = schema is EstimateCellSettings
        if key == "measures":
            return f"is only for cells with a model; {_MEASURE_HINT}"
        if intended_key not in valid_keys:
            if intended_key in DataSettings.model_fields:
                return f"there is no setting {key!r}; did you mean 'data.{intended_key}'?"
            if intended_key in EstimateCellSettings.model_fields | ModelCellSettings.model_fields:
                return f"is only for cells with a {'model' if is_estimate else 'class'}"
            if key in ("radius", "norm", "bias", "widths", "depth", "weight_decay"):
                group = "class" if is_estimate else "model"
                return f"there is no setting {key!r}; did you mean '{group}.{key}'?"
    if intended_key in valid_keys:
        return f"there is no setting {key!r}; did you mean {intended_key!r}?"
    return describe_unknown_name("setting", key, valid_keys)
