"""The figure of estimates, with their confidence intervals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..._core.formatting import format_confidence
from ..table_fields import find_display_name
from .layout import build_figure
from .marks import (
    add_legend_entry,
    get_color,
    get_marker,
    mark_infinite,
    offset_positions,
    plot_line,
)
from .views import Curve, SweepView

_QUANTITY_NAMES = {
    "rademacher": "Rademacher complexity",
    "gaussian": "Gaussian complexity",
    "discrepancy": "discrepancy",
}


def plot_intervals(view: SweepView) -> tuple[Figure, str]:
    """Plot each estimate as a line, and its confidence interval as a band."""
    curve_indices = view.curve_indices
    shows_rate = view.key == "data.rows"
    bands = []

    def draw_panel(ax: Axes, curves: list[Curve]) -> None:
        has_closed_form = has_infinite_bound = has_inexact_value = False
        for curve in curves:
            index = curve_indices[curve.name]
            color = get_color(index)
            positions = offset_positions(view, curve, index, len(curve_indices))
            values = curve.aggregate_field("value")
            lower = curve.aggregate_field("lower", np.min)
            upper = curve.aggregate_field("upper", np.max)
            closed_form = curve.aggregate_field("closed_form")
            is_infinite = np.isinf(upper)
            is_inexact = curve.aggregate_field("exact") < 1
            has_closed_form |= np.isfinite(closed_form).any()
            has_infinite_bound |= is_infinite.any()
            has_inexact_value |= is_inexact.any()

            # Bands are drawn once the axis limits are final. An infinite bound does not set them.
            bands.append((ax, positions, lower, upper, color))
            for limit in (lower, np.where(is_infinite, values, upper)):
                ax.update_datalim(np.column_stack([positions, limit]))
            mark_infinite(ax, positions[is_infinite], color)

            fit = curve.fit_power_law() if shows_rate else None
            slope_label = f"slope {fit[0]:.3f}" if fit and len(view.panels) == 1 else ""
            label = ", ".join(filter(None, (curve.name, slope_label)))
            plot_line(ax, view, positions, values, index, label=label)
            marker = get_marker(index)
            ax.plot(positions[is_inexact], values[is_inexact], marker, color=color, mfc="white")
            plot_line(ax, view, positions, closed_form, index, marker="", linestyle="--", lw=0.8)
            if fit:
                slope, intercept = fit
                fitted_values = np.exp(intercept) * curve.aggregate_field("n") ** slope
                ax.plot(positions, fitted_values, ":", color="black", linewidth=0.7)
        if has_closed_form:
            label = find_display_name(view.labels, "closed_form") or "closed-form bound"
            add_legend_entry(ax, label, "--" if view.is_ordered else "_", lw=0.8)
        if has_infinite_bound:
            add_legend_entry(ax, "no finite upper bound", "^")
        if has_inexact_value:
            add_legend_entry(ax, "lower estimate", "o", mfc="white")

    multipliers = {result["multipliers"] for result in view.results}
    conventions = {result["convention"] for result in view.results}
    quantity = _QUANTITY_NAMES.get(multipliers.pop(), "") if len(multipliers) == 1 else "complexity"
    y_label = find_display_name(view.labels, "value")
    y_label = y_label or f"{quantity} ({', '.join(sorted(conventions))})"
    figure, caption = build_figure(view, y_label, draw_panel, _describe_intervals(view, shows_rate))
    for ax, positions, lower, upper, color in bands:
        _, y_max = ax.set_ylim(ax.get_ylim())  # disables autoscaling
        upper = np.minimum(upper, y_max)
        if view.is_ordered and len(positions) > 1:
            ax.fill_between(positions, lower, upper, color=color, alpha=0.22, linewidth=0)
        else:
            ax.vlines(positions, lower, upper, color=color, alpha=0.35, linewidth=6, zorder=1)
    return figure, caption


def _describe_intervals(view: SweepView, shows_rate: bool) -> str:
    confidence = format_confidence(max(result["delta"] for result in view.results))
    caption = (
        f"Bands are confidence intervals, each of which holds with probability at least "
        f"{confidence}."
    )
    if view.seed_count > 1:
        caption += " A band contains the intervals of all seeds."
    if not all(result["exact"] for result in view.results):
        caption += " Open markers are lower estimates, from an approximate maximization."
    slopes = [fit[0] for curve in view.curves if shows_rate and (fit := curve.fit_power_law())]
    if slopes:
        slope_range = " to ".join(dict.fromkeys([f"{min(slopes):.3f}", f"{max(slopes):.3f}"]))
        caption += f" Dotted lines are least-squares fits of c·n^slope, with slope {slope_range}."
    return caption
