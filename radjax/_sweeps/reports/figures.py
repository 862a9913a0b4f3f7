"""The choice of a report's figures."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from ..._core.formatting import format_upper_bound
from ..._core.suggestions import describe_unknown_name
from ..results import Sweep
from ..settings import Settings
from .interval_figures import plot_intervals
from .model_figures import plot_columns, plot_terms, plot_test_risk
from .views import iterate_views

_INTERVAL_FILE_STEM = "bracket"  # users' documents include the figures by this file name


class ReportFigure(NamedTuple):
    name: str
    figure: Figure
    caption: str


def iterate_figures(sweep: Sweep, plots: list[list[str]]) -> Iterator[ReportFigure]:
    """Yield the standard figures for each swept setting, and one for each list in `plots`."""
    for view in iterate_views(sweep):
        suffix = view.key and f"-by-{view.key}"
        if not sweep.has_models:
            yield ReportFigure(_INTERVAL_FILE_STEM + suffix, *plot_intervals(view))
        elif bound := find_common_vacuous_bound(view.results):
            figure, caption = plot_test_risk(view, shows_bound=False)
            caption = f"Every bound is {bound}, so the bounds are not drawn. {caption}"
            yield ReportFigure(f"errors{suffix}", figure, caption)
        else:
            yield ReportFigure(f"terms{suffix}", *plot_terms(view))
            if len(view.curves) > 1:
                yield ReportFigure(f"bound{suffix}", *plot_test_risk(view, shows_bound=True))
        for number, columns in enumerate(plots, 1):
            yield ReportFigure(f"plot-{number}{suffix}", *plot_columns(view, columns))


def find_common_vacuous_bound(results: list[Settings]) -> str | None:
    """Return the rounded bound if all `results` have the same vacuous one, such as 1."""
    bounds = {format_upper_bound(result["bound"]) for result in results}
    if len(bounds) != 1:
        return None
    (bound,) = bounds
    is_trivial_error = bound == "1" and not any("loss_description" in result for result in results)
    are_equal_bars = len(results) > 1 and all(result.get("vacuous") for result in results)
    return bound if is_trivial_error or are_equal_bars else None


def resolve_plots(sweep: Sweep) -> tuple[list[list[str]], list[str]]:
    """Return the result columns of each additional figure, and a warning per unknown column.

    If the config has no `plots`, there is one figure with all columns of its `measure` function.
    """
    numeric_columns = {
        column: column
        for cell in sweep.cells
        for column, value in cell.get("result", {}).items()
        if not isinstance(value, str)
    }
    columns = {name.removeprefix("measure."): name for name in numeric_columns} | numeric_columns
    requested = sweep.plots or [[name for name in numeric_columns if name.startswith("measure.")]]
    plots = [[columns[name] for name in names if name in columns] for names in requested]
    warnings = [
        f"plots: {describe_unknown_name('numeric column', name, columns)}"
        for name in itertools.chain(*sweep.plots)
        if columns and name not in columns
    ]
    return list(filter(None, plots)), warnings
