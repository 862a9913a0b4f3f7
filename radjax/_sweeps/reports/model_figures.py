"""The figures of certified models, and of any result columns. Error bars are over seeds."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._core.colors import DEFAULT_TERM_COLOR, EMPIRICAL_COLOR, TERM_COLORS
from ..table_fields import find_display_name, get_display_name
from .layout import build_figure
from .marks import (
    add_legend_entry,
    escape_legend_label,
    get_color,
    mark_infinite,
    offset_positions,
    plot_error_bars,
    plot_line,
)
from .views import Curve, SweepView, compute_sample_std

_TERM_COLORS = TERM_COLORS | {
    "training error": EMPIRICAL_COLOR,
    "training loss": EMPIRICAL_COLOR,
    "holdout error": "#56b4e9",
    "holdout loss": "#56b4e9",
    "description length": "#a33b00",
}
_OTHER_TERM_COLORS = (DEFAULT_TERM_COLOR, "#cc79a7", "#7a5195", "#999999", "#44aa99", "#882255")
_OBSERVED_TERMS = ("training error", "training loss", "holdout error", "holdout loss")
TEST_COLUMNS = ("test_error", "test_loss")
TRAINING_COLUMNS = ("training_error", "training_loss")


def plot_terms(view: SweepView) -> tuple[Figure, str]:
    """Plot each certified bound as a stacked bar of its terms."""
    view = view.separate_curves().to_categorical()
    terms = dict.fromkeys(
        column.removeprefix("terms.")
        for result in view.results
        for column in result
        if column.startswith("terms.")
    )
    # The observed error is at the bottom of a bar, and the terms common to all theorems at the top.
    terms = sorted(terms, key=lambda term: (term not in _OBSERVED_TERMS, term in TERM_COLORS))
    other_colors = itertools.cycle(_OTHER_TERM_COLORS)
    colors = {term: _TERM_COLORS.get(term) or next(other_colors) for term in terms}
    noun, y_label, unit_note = _describe_risk(view)

    def draw_panel(ax: Axes, curves: list[Curve]) -> None:
        (curve,) = curves
        is_finite = np.isfinite(curve.aggregate_field("bound"))
        totals = 0.0
        for term, color in colors.items():
            # A seed whose theorem does not have this term contributes zero to the mean.
            means = curve.aggregate_field(
                f"terms.{term}", lambda values: np.nansum(values) / len(values)
            )
            heights = np.where(is_finite, means, 0)
            label = _find_term_name(view, term)
            ax.bar(
                curve.positions, heights, 0.7, totals, color=color, label=escape_legend_label(label)
            )
            totals = totals + heights
        stds = curve.aggregate_field("bound", compute_sample_std)
        plot_error_bars(ax, curve.positions, curve.aggregate_field("bound"), stds, "black")
        mark_infinite(ax, curve.positions[~is_finite], "black", "infinite bound")
        chance_error = curve.aggregate_field("guessing_error").min()
        if noun == "error" and chance_error < np.max(totals):
            ax.axhline(chance_error, color="0.3", linestyle="--", lw=0.8, label="chance error")
        elif noun != "error":
            levels = curve.aggregate_risk("guessing_error", "constant_loss")
            label = "best constant's loss" if noun == "loss" else "chance error or constant's loss"
            limits = curve.positions - 0.45, curve.positions + 0.45
            ax.hlines(levels, *limits, color="0.3", linestyle="--", lw=0.8, label=label)
        risks = curve.aggregate_risk(*TEST_COLUMNS)
        if np.isfinite(risks).any():
            stds = curve.aggregate_risk(*TEST_COLUMNS, compute_sample_std)
            plot_error_bars(ax, curve.positions, risks, stds, "black")
            label = escape_legend_label(_get_risk_name(view, "test", noun))
            ax.plot(curve.positions, risks, "kD", mfc="white", markersize=4, label=label, zorder=3)

    caption = f"Bars are certified bounds, as the sums of their terms.{unit_note}"
    return build_figure(view, y_label, draw_panel, caption + _describe_error_bars(view))


def _find_term_name(view: SweepView, term: str) -> str:
    """An observed term, such as "training error", also takes the label of its column."""
    column = term.replace(" ", "_") if term in _OBSERVED_TERMS else ""
    names = (find_display_name(view.labels, name) for name in (f"terms.{term}", column))
    return next(filter(None, names), term)


def _get_risk_name(view: SweepView, split: str, noun: str) -> str:
    return find_display_name(view.labels, f"{split}_{noun}") or f"{split} {noun}"


def _describe_error_bars(view: SweepView) -> str:
    return " Error bars are ± one standard deviation over seeds." if view.seed_count > 1 else ""


def _describe_risk(view: SweepView) -> tuple[str, str, str]:
    """Return the noun for the bounded quantity, its axis label, and any addition to a caption."""
    names = view.risk_names
    if len(names) > 1:
        noun = "error or loss" if "error" in names else "loss"
        return noun, noun, " The losses differ, and each is in its own unit."
    noun, default_label = (
        ("error", "error") if names == ["error"] else ("loss", f"loss: {names[0]}")
    )
    return noun, find_display_name(view.labels, noun) or default_label, ""


def plot_test_risk(view: SweepView, shows_bound: bool) -> tuple[Figure, str]:
    """Plot each curve's test error or loss, with its bound or else its training error or loss."""
    noun, y_label, unit_note = _describe_risk(view)
    curve_indices = view.curve_indices
    test_name = _get_risk_name(view, "test", noun)
    if shows_bound:
        columns, name = ("bound", "bound"), get_display_name(view.labels, "bound")
    else:
        columns, name = TRAINING_COLUMNS, _get_risk_name(view, "training", noun)
    has_test_set = any(
        result.get(key) is not None for result in view.results for key in TEST_COLUMNS
    )

    def draw_panel(ax: Axes, curves: list[Curve]) -> None:
        for curve in curves:
            index = curve_indices[curve.name]
            positions = offset_positions(view, curve, index, len(curve_indices))
            styles = {"label": curve.name}, {"linestyle": "--", "mfc": "white"}
            for fields, style in zip((columns, TEST_COLUMNS), styles, strict=True):
                means = curve.aggregate_risk(*fields)
                stds = curve.aggregate_risk(*fields, compute_sample_std)
                _plot_series(ax, view, positions, means, stds, index, **style)
        add_legend_entry(ax, name, "o")
        if has_test_set:
            add_legend_entry(ax, test_name, "o", mfc="white")

    plural = {"error": "errors", "loss": "losses"}.get(noun, "errors or losses")
    caption = f"Filled markers are {'bounds' if shows_bound else f'training {plural}'}"
    caption += f", and open markers are test {plural}." if has_test_set else "."
    return build_figure(view, y_label, draw_panel, caption + unit_note + _describe_error_bars(view))


def plot_columns(view: SweepView, columns: list[str]) -> tuple[Figure, str]:
    """Plot result columns as lines.

    For one column, or the bound with the test error or loss, each curve has a color. Otherwise
    each column has a color, and each curve has a panel.
    """
    first_column, *other_columns = columns
    if first_column == "bound" and set() < set(other_columns) <= set(TEST_COLUMNS):
        return plot_test_risk(view, shows_bound=True)
    if other_columns:
        view = view.separate_curves()
    curve_indices = view.curve_indices
    color_count = len(columns if other_columns else curve_indices)
    names = [
        find_display_name(view.labels, column)
        or column.removeprefix("measure.").replace("_", " ").strip()
        for column in columns
    ]

    def draw_panel(ax: Axes, curves: list[Curve]) -> None:
        has_infinite_mean = False
        for curve, (index, column) in itertools.product(curves, enumerate(columns)):
            label = names[index] if other_columns else curve.name
            color_index = index if other_columns else curve_indices[curve.name]
            positions = offset_positions(view, curve, color_index, color_count)
            means = curve.aggregate_field(column)
            stds = curve.aggregate_field(column, compute_sample_std)
            _plot_series(ax, view, positions, means, stds, color_index, label=label)
            has_infinite_mean |= np.isposinf(means).any()
        if has_infinite_mean:
            add_legend_entry(ax, "infinite", "^")

    x_name = view.key and f" against {get_display_name(view.labels, view.key)}"
    caption = f"Shown{x_name}: {'; '.join(names)}.{_describe_error_bars(view)}"
    return build_figure(view, "" if other_columns else names[0], draw_panel, caption)


def _plot_series(
    ax: Axes,
    view: SweepView,
    positions: np.ndarray,
    means: np.ndarray,
    stds: np.ndarray,
    index: int,
    **style: str,
) -> None:
    plot_error_bars(ax, positions, means, stds, get_color(index))
    plot_line(ax, view, positions, means, index, **style)
    mark_infinite(ax, positions[np.isposinf(means)], get_color(index))
