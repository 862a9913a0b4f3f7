"""Grouping of a sweep's results into panels and curves, against one swept setting at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..results import Sweep, select_by_status
from ..settings import Settings
from ..summaries.aggregation import compute_mean_and_std
from ..table_fields import SEED_KEYS, DisplayNames, format_assignments, format_setting

MAX_CURVE_COUNT = 8
MAX_PANEL_COUNT = 12
_SIZE_FIELDS = {"data.rows": "n", "data.features": "d"}


def compute_sample_std(values: np.ndarray) -> float:
    return compute_mean_and_std(values.tolist()).std


class Curve(NamedTuple):
    name: str
    positions: np.ndarray  # ascending, on the horizontal axis
    results: list[list[Settings]]  # at each position, those of cells that differ only in seeds

    def aggregate_field(self, field: str, reduce: Callable = np.mean) -> np.ndarray:
        """Reduce `field` over the seeds at each position. A missing field counts as NaN."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.array(
                [
                    reduce(np.array([result.get(field) for result in replicates], float))
                    for replicates in self.results
                ]
            )

    def aggregate_risk(
        self, error_field: str, loss_field: str, reduce: Callable = np.mean
    ) -> np.ndarray:
        """Reduce `loss_field` where the cells have a loss, and `error_field` elsewhere."""
        return np.fmax(*(self.aggregate_field(name, reduce) for name in (error_field, loss_field)))

    def fit_power_law(self) -> tuple[float, float] | None:
        """Return the least-squares slope and intercept of log(value) against log(n)."""
        row_counts = self.aggregate_field("n")
        values = self.aggregate_field("value")
        if len(set(row_counts)) < 2 or not (values > 0).all():
            return None
        return tuple(np.polyfit(np.log(row_counts), np.log(values), 1).tolist())


class SweepView(NamedTuple):
    """The data of one figure, whose horizontal axis is the swept setting `key`."""

    key: str
    tick_labels: list[str] | None  # of the positions 0, 1, ...; None for a numeric axis
    panels: dict[str, list[Curve]]  # by title
    is_ordered: bool  # the setting's values are numbers, even if the axis is categorical
    omitted_count: int  # of curves beyond the limits
    labels: DisplayNames

    @property
    def curves(self) -> list[Curve]:
        return [curve for curves in self.panels.values() for curve in curves]

    @property
    def curve_indices(self) -> dict[str, int]:
        """By curve name, an index that selects the same color in every panel."""
        names = dict.fromkeys(curve.name for curve in self.curves)
        return {name: index for index, name in enumerate(names)}

    @property
    def positions(self) -> np.ndarray:
        return np.unique(np.concatenate([curve.positions for curve in self.curves]))

    @property
    def results(self) -> list[Settings]:
        return [result for curve in self.curves for group in curve.results for result in group]

    @property
    def risk_names(self) -> list[str]:
        """The distinct quantities that the cells bound: "error", or the description of a loss."""
        names = (result.get("loss_description", "error") for result in self.results)
        return list(dict.fromkeys(names))

    @property
    def seed_count(self) -> int:
        return max(len(replicates) for curve in self.curves for replicates in curve.results)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the horizontal axis has row counts, or values that grow geometrically."""
        positions = self.positions
        if self.tick_labels or positions[0] <= 0 or len(positions) < 2:
            return False
        steps = np.diff(positions)
        is_geometric = np.ptp(steps) > steps.min() and positions[-1] >= 8 * positions[0]
        return self.key == "data.rows" or bool(is_geometric)

    def to_categorical(self) -> SweepView:
        """Return a view with evenly spaced positions."""
        if self.tick_labels is not None:
            return self
        positions = self.positions
        panels = {
            title: [
                curve._replace(positions=positions.searchsorted(curve.positions))
                for curve in curves
            ]
            for title, curves in self.panels.items()
        }
        tick_labels = format_ticks(positions)
        return self._replace(tick_labels=tick_labels, panels=panels)

    def separate_curves(self) -> SweepView:
        """Return a view with one panel for each curve."""
        panels = [
            (", ".join(filter(None, (title, curve.name))), [curve])
            for title, curves in self.panels.items()
            for curve in curves
        ]
        omitted_count = self.omitted_count + len(panels[MAX_PANEL_COUNT:])
        return self._replace(panels=dict(panels[:MAX_PANEL_COUNT]), omitted_count=omitted_count)


def format_ticks(positions: np.ndarray) -> list[str]:
    """Return distinct labels. Integers are exact, and other values have 4 digits if possible."""
    labels = [f"{value:,.{4 if value % 1 else 10}g}" for value in positions]
    return labels if len(set(labels)) == len(labels) else [f"{value:,}" for value in positions]


def iterate_views(sweep: Sweep) -> Iterator[SweepView]:
    """Yield a view for each swept setting that has several values among its finished cells.

    Seeds in the grid are replicates, unless only they vary. If nothing varies, there is one view
    with an empty key.
    """
    ablated_keys = {cell["ablated"] for cell in sweep.cells}
    done_cells = select_by_status(sweep.cells, "done")
    varying_keys = [key for key in sweep.keys if _is_varying(key, sweep.cells)]
    settings = [key for key in varying_keys if key not in SEED_KEYS or key in ablated_keys]
    keys = [key for key in settings if _is_varying(key, done_cells)] or varying_keys
    if done_cells and not any(_is_varying(key, done_cells) for key in keys):
        yield _build_view("", settings, done_cells, sweep.labels)
    for key in keys:
        cells = [cell for cell in done_cells if cell["ablated"] in (None, key)]
        if _is_varying(key, cells):
            # A setting that has one finished value still names the curve.
            other_keys = dict.fromkeys([*keys, *settings])
            other_keys = [other for other in other_keys if other not in {key, *ablated_keys}]
            yield _build_view(key, other_keys, cells, sweep.labels)


def _is_varying(key: str, cells: list[Settings]) -> bool:
    return len({format_setting(cell["swept"][key]) for cell in cells}) > 1


def _build_view(
    key: str, other_keys: list[str], cells: list[Settings], labels: DisplayNames
) -> SweepView:
    """The first of `other_keys` distinguishes the curves, and the others distinguish panels."""

    def get_value(cell: Settings) -> object:
        value = cell["swept"].get(key)
        if key in _SIZE_FIELDS and _convert_to_number(value) is None:
            return cell["result"][_SIZE_FIELDS[key]]  # the setting is "all" or is not set
        return value

    values = {format_setting(value): value for value in map(get_value, cells)}
    numbers = {
        label: number
        for label, value in values.items()
        if (number := _convert_to_number(value)) is not None
    }
    are_numbers = len(numbers) == len(values)
    is_ordered = are_numbers and key not in SEED_KEYS
    if is_ordered and not _is_geometric_with_zero(list(numbers.values())):
        tick_labels = None
        positions = numbers
    else:
        tick_labels = sorted(values, key=numbers.__getitem__) if are_numbers else list(values)
        positions = {label: index for index, label in enumerate(tick_labels)}
    if not key:
        tick_labels = [cells[0]["result"].get("description", "")]

    def build_curve(name: str, curve_cells: list[Settings]) -> Curve:
        results = {}
        for cell in curve_cells:
            results.setdefault(format_setting(get_value(cell)), []).append(cell["result"])
        texts = sorted(results, key=positions.__getitem__)
        curve_positions = np.array([positions[text] for text in texts])
        return Curve(name, curve_positions, [results[text] for text in texts])

    groups = {
        title: _group_cells(panel_cells, other_keys[:1], labels)
        for title, panel_cells in _group_cells(cells, other_keys[1:], labels).items()
    }
    panels = {
        title: [build_curve(*item) for item in _select_evenly(curves, MAX_CURVE_COUNT)]
        for title, curves in _select_evenly(groups, MAX_PANEL_COUNT)
    }
    omitted_count = sum(map(len, groups.values())) - sum(map(len, panels.values()))
    return SweepView(key, tick_labels, panels, is_ordered, omitted_count, labels)


def _is_geometric_with_zero(numbers: list[float]) -> bool:
    """Such values, as of weight decay, suit neither a linear nor a logarithmic axis."""
    positive = [number for number in numbers if number > 0]
    return min(numbers) == 0 and 2 <= len(positive) <= 12 and max(positive) >= 30 * min(positive)


def _convert_to_number(value: object) -> float | None:
    """Return a finite number, or the only entry of a list of one, as a float."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if (type(value) is int or type(value) is float) and math.isfinite(value):
        return float(value)
    return None


def _group_cells(
    cells: Iterable[Settings], keys: list[str], labels: DisplayNames
) -> dict[str, list[Settings]]:
    """Group `cells` by their values of the swept `keys`, formatted as a label."""
    groups = {}
    for cell in cells:
        name = format_assignments({key: cell["swept"][key] for key in keys}, labels)
        groups.setdefault(name, []).append(cell)
    return groups


def _select_evenly[Value](mapping: dict[str, Value], max_count: int) -> list[tuple[str, Value]]:
    items = list(mapping.items())
    indices = np.linspace(0, len(items) - 1, min(len(items), max_count))
    return [items[round(index)] for index in indices]
