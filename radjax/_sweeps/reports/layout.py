"""The panels, axes and legend of a report's figure, sized for a column of a paper."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from ..._io.selection import escape_control_characters
from ..table_fields import find_display_name
from .marks import ERROR_BAR_ID
from .views import Curve, SweepView, format_ticks

STYLE: Any = {
    "text.parse_math": False,  # labels contain the user's text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
}
PANEL_HEIGHT_INCHES = 2.6
MAX_NUMERIC_TICKS = 50
AXIS_WIDTH_CHARACTERS = 80  # of tick labels, in a figure that is two panels wide
MAX_CATEGORICAL_TICKS = 25


def build_figure(
    view: SweepView, y_label: str, draw_panel: Callable[[Axes, list[Curve]], None], caption: str
) -> tuple[Figure, str]:
    """Return a figure with `draw_panel` applied to each panel, and its complete caption."""
    panel_count = len(view.panels)
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    width = 4.2 if column_count == 1 else 7.0
    figure = Figure((width, PANEL_HEIGHT_INCHES * row_count), layout="constrained")
    shares_y_axis = len(view.risk_names) == 1  # different losses have different units
    axes = figure.subplots(row_count, column_count, squeeze=False, sharey=shares_y_axis).ravel()
    for ax, (title, curves) in zip(axes, view.panels.items(), strict=False):
        _configure_x_axis(ax, view, column_count)
        draw_panel(ax, curves)
        ax.set_title(_wrap_text(title, 90 // max(column_count, 2)), loc="left")
        if ax.get_subplotspec().is_first_col():
            ax.set_ylabel(_wrap_text(y_label, 28))
    for ax in axes[panel_count:]:
        ax.remove()
    for shared_axes in [figure.axes] if shares_y_axis else [[ax] for ax in figure.axes]:
        _configure_y_axis(shared_axes, view)

    # Rotated tick labels and the legend add to the height, so that the axes do not shrink.
    tick_labels = axes[0].get_xticklabels()
    rotated_lengths = [len(label.get_text()) for label in tick_labels if label.get_rotation()]
    label_height = 0.035 * min(max(rotated_lengths, default=0), 40)
    legend_height = 0.18 * _add_legend(figure)
    figure.set_figheight(row_count * (PANEL_HEIGHT_INCHES + label_height) + legend_height)

    if view.seed_count > 1:
        caption += f" Each point is the mean over up to {view.seed_count} seeds."
    if view.omitted_count:
        notice = f"{view.omitted_count:,} more curves are not shown"
        caption += f" {notice}; the table has their values."
        figure.suptitle(notice, x=0.99, ha="right", color="0.4")
    return figure, caption


def _add_legend(figure: Figure) -> int:
    """Add one legend for all panels, and return its number of text lines."""
    handles = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return 0
    labels = [_wrap_text(label, 60) for label in handles]
    max_column_count = int(figure.get_figwidth() * 15 / (max(map(len, labels)) + 7))
    column_count = max(min(max_column_count, len(labels)), 1)
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=column_count)
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / column_count)


def _wrap_text(text: str, width: int) -> str:
    return textwrap.fill(escape_control_characters(text), width, max_lines=3, placeholder="…")


def _configure_x_axis(ax: Axes, view: SweepView, column_count: int) -> None:
    default_name = "rows, n" if view.key == "data.rows" else view.key
    ax.set_xlabel(_wrap_text(find_display_name(view.labels, view.key) or default_name, 40))
    positions = view.positions
    labels = view.tick_labels
    if labels is not None:
        step = math.ceil(len(labels) / MAX_CATEGORICAL_TICKS)
        shown_labels = [_wrap_text(label, 32) for label in labels[::step]]
        style: dict[str, Any] = {}
        if max(map(len, labels)) * len(shown_labels) > 100 / max(column_count, 2):
            style = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            if len(shown_labels) * max(column_count, 2) > MAX_CATEGORICAL_TICKS:
                style |= {"rotation": 90, "va": "center"}
        ax.set_xticks(range(0, len(labels), step), shown_labels, **style)
        ax.set_xlim(-0.6, len(labels) - 0.4)
        return
    if view.is_logarithmic:
        ax.set_xscale("log")
        _set_log_ticks(ax.xaxis, positions[-1] / positions[0])
    elif (positions % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    if len(positions) <= MAX_NUMERIC_TICKS:
        coordinates = np.log(positions) if view.is_logarithmic else positions
        width = AXIS_WIDTH_CHARACTERS / max(column_count, 1.7)
        texts = np.array(format_ticks(positions))
        is_labeled = _select_separated_labels(texts, coordinates, width)
        ax.set_xticks(positions[is_labeled], texts[is_labeled])
        ax.set_xticks(positions[~is_labeled], minor=True)


def _select_separated_labels(
    texts: np.ndarray, coordinates: np.ndarray, width: float
) -> np.ndarray:
    """Return a mask of labels that do not overlap on an axis of `width` characters."""
    centers = width * (coordinates - coordinates[0]) / (np.ptp(coordinates) or 1)
    is_selected = np.zeros(len(texts), bool)
    right_edge = -math.inf
    for index, (text, center) in enumerate(zip(texts, centers, strict=True)):
        half_width = (len(text) + 0.5) / 2
        if center - half_width >= right_edge:
            is_selected[index] = True
            right_edge = center + half_width
    return is_selected


def _configure_y_axis(axes: list[Axes], view: SweepView) -> None:
    """Set the scale and the limits of the vertical axis, which `axes` share."""
    minimum = min(ax.dataLim.y0 for ax in axes)
    maximum = max(ax.dataLim.y1 for ax in axes)
    positive_minimum = min(ax.dataLim.minposy for ax in axes)
    # A band may extend to zero on a logarithmic axis, but a point at zero would be invisible.
    has_nonpositive_point = any(
        (np.asarray(line.get_ydata()) <= 0).any()
        for ax in axes
        for line in ax.lines
        if line.get_gid() != ERROR_BAR_ID
    )
    allows_log_scale = positive_minimum < maximum < math.inf and not has_nonpositive_point
    shows_rate = view.key == "data.rows" and not view.tick_labels
    has_wide_range = maximum > 25 * minimum > 0 and (view.is_logarithmic or maximum > 2)
    ax = axes[0]
    if allows_log_scale and (shows_rate or has_wide_range):
        ax.set_yscale("log")
        _set_log_ticks(ax.yaxis, maximum / positive_minimum)
    elif minimum >= 0:
        ax.set_ylim(0, 1.06 * maximum if 0 < maximum < math.inf else 1)


def _set_log_ticks(axis: Axis, range_ratio: float) -> None:
    """Label a logarithmic axis with decimal numbers, not powers of ten."""
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if range_ratio > 100 else (1, 2, 5)))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(ticker.NullFormatter())
