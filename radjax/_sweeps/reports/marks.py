"""The lines, markers and error bars that all figures use."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .views import Curve, SweepView

# Okabe and Ito's palette, which is distinguishable with any color vision deficiency.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
MARKERS = "osD^vPX*"
MAX_MARKER_COUNT = 30
ERROR_BAR_ID = "error-bar"


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def get_marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def escape_legend_label(label: str) -> str:
    """A legend omits a label that starts with an underscore, but not one with a leading space."""
    return f" {label}" if label.startswith("_") else label


def plot_line(
    ax: Axes, view: SweepView, positions: np.ndarray, values: np.ndarray, index: int, **style: Any
) -> None:
    """Plot the finite `values`. Points are connected only if the setting's values are ordered."""
    marker = get_marker(index) if len(positions) <= MAX_MARKER_COUNT else ""
    style = {"color": get_color(index), "marker": marker} | style
    style["label"] = escape_legend_label(style.get("label", ""))
    if not view.is_ordered or len(positions) == 1:
        style |= {"linestyle": "", "marker": style["marker"] or "_"}
    ax.plot(positions, np.where(np.isfinite(values), values, np.nan), **style)


def offset_positions(view: SweepView, curve: Curve, index: int, count: int) -> np.ndarray:
    """Shift series `index` of `count` horizontally, so that unconnected points do not overlap."""
    if view.is_ordered:
        return curve.positions
    return curve.positions + 0.6 * ((index + 0.5) / count - 0.5)


def mark_infinite(ax: Axes, positions: np.ndarray, color: str, label: str = "") -> None:
    if len(positions):
        top = np.ones(len(positions))
        transform = ax.get_xaxis_transform()
        ax.plot(positions, top, "^", color=color, transform=transform, clip_on=False, label=label)


def add_legend_entry(ax: Axes, label: str, line_format: str, **style: Any) -> None:
    ax.plot([], [], line_format, color="0.3", label=escape_legend_label(label), **style)


def plot_error_bars(
    ax: Axes, positions: np.ndarray, means: np.ndarray, stds: np.ndarray, color: str
) -> None:
    """Plot mean ± std where both are finite."""
    is_finite = np.isfinite(means) & np.isfinite(stds)
    if not is_finite.any():
        return
    positions, means, stds = positions[is_finite], means[is_finite], stds[is_finite]
    data_limits = ax.dataLim.frozen()
    style = {"ecolor": color, "elinewidth": 0.8, "capsize": 2, "capthick": 0.8}
    for artist in ax.errorbar(
        positions, means, stds, fmt="none", zorder=1.9, **style
    ).get_children():
        artist.set_gid(ERROR_BAR_ID)
    # A bar from a nonnegative mean does not extend the axis below zero, so it can be logarithmic.
    ax.dataLim.set(data_limits)
    lower = np.where((means < 0) | (means > stds), means - stds, means)
    for limit in (lower, means + stds):
        ax.update_datalim(np.column_stack([positions, limit]))
