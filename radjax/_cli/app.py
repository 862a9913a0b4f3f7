"""The `radjax` command. JAX is imported only when a subcommand needs it."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from .._sweeps.interrupts import exit_on_interrupt
from .._sweeps.registry import CLASSES, LOSSES
lazy from .._core.compilation_cache import use_compilation_cache
lazy from .._core.version import __version__
lazy from .._dependence.groups import TimeBlocks
lazy from .._estimation import estimators
lazy from .._io.matrices import densify_for_class
lazy from .._io.options import ReadOptions
lazy from .._io.read import read_sample
lazy from .._io.selection import format_list, print_note
lazy from .._sweeps.reports.page import report
lazy from .._sweeps.runner import sweep
lazy from . import arguments

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2
CacheOption = Annotated[
    bool, Option(help="Store compiled programs in your cache directory, for later runs.")
]

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"radjax {__version__}")
        raise typer.Exit


@app.callback()
def initialize_command(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure the Rademacher or Gaussian complexity of a function class on a sample."""
    context.with_resource(exit_on_interrupt())


@app.command("estimate", no_args_is_help=True, short_help="Estimate a complexity on a data file.")
def run_estimate(
    data_path: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A CSV, LIBSVM, ARFF, Parquet, .xlsx or NumPy file with one row per example.",
        ),
    ],
    class_name: Annotated[
        str,
        Option("--class", metavar="NAME", help=f"One of {', '.join(CLASSES)}; or module:function."),
    ],
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A class setting, as in radius=2, kernel.gamma=0.1 or widths=64,64. "
            "Repeat --set for each one.",
        ),
    ] = None,
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"Measure the loss class. One of {', '.join(LOSSES)}; or module:function.",
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of labels, which is not a feature.")
    ] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Use only these columns.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="A,B", help="Exclude these columns.")
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether the table has a header row. By default, it is inferred.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook that has several.")
    ] = None,
    array: Annotated[
        str | None, Option(metavar="NAME", help="The array of an .npz file that has several.")
    ] = None,
    table: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="The table of a text file or sheet that has several, from 1."
        ),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of a text file, such as cp1251.")
    ] = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Drop the rows that have missing values.")
    ] = False,
    missing_values: Annotated[
        list[str] | None,
        Option(metavar="X,Y", help="Numbers that encode a missing value, such as -99.99."),
    ] = None,
    real_values: Annotated[
        list[str] | None,
        Option(metavar="X,Y", help="Numbers that resemble missing-value codes, but are data."),
    ] = None,
    standardize: Annotated[
        bool,
        Option(
            "--standardise",
            "--standardize",
            help="Scale each column to mean 0 and standard deviation 1.",
        ),
    ] = False,
    groups: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column that identifies each row's independent group."),
    ] = None,
    block_size: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Treat each N consecutive rows as one independent group."),
    ] = None,
    block_gap: Annotated[int, Option(metavar="N", min=0, help="Skip N rows between blocks.")] = 0,
    estimator: Annotated[
        Literal["rademacher", "gaussian", "discrepancy"],
        Option(case_sensitive=False, help="The complexity measure to estimate."),
    ] = "rademacher",
    draws: Annotated[
        str | None,
        Option(metavar="N", help='The number of draws, or "all". By default, --rtol decides.'),
    ] = None,
    rtol: Annotated[
        float, Option(help="The target standard error, as a fraction of the value.")
    ] = 0.01,
    delta: Annotated[
        float, Option(help="The failure probability of the confidence interval.")
    ] = 0.05,
    convention: Annotated[
        str, Option(metavar="NAME", help="The normalization: bartlett, koltchinskii or mohri.")
    ] = "bartlett",
    seed: Annotated[int, Option(help="The random seed of the draws.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    cache: CacheOption = True,
) -> None:
    """Estimate the complexity of a function class on the rows of a file.

    Example: radjax estimate data.csv --class linear --set norm=1 --set radius=2
    """
    with _exit_on_error():
        settings = arguments.parse_class_settings(assignments or ())
        if groups is not None and block_size:
            raise ValueError(
                f"--groups {groups} and --block-size {block_size} both define the groups; "
                "pass only one"
            )
        if block_gap and not block_size:
            raise ValueError(f"--block-gap {block_gap} requires --block-size")
        options = ReadOptions(
            columns=arguments.split_commas(columns) or None,
            ignore=arguments.split_commas(filter(None, ignore or ())),
            header=header,
            label=label,
            groups=groups,
            sheet=sheet,
            array=array,
            table=table,
            encoding=encoding,
            drop_missing=drop_missing,
            missing_values=arguments.parse_numbers("--missing-values", missing_values),
            real_values=arguments.parse_numbers("--real-values", real_values),
        )
        sample = read_sample(data_path, options)
        for note in sample.notes:
            print_note(note)
        if standardize:
            sample = arguments.standardize_sample(sample)
        function_class, x, solver = arguments.build_problem(
            class_name, loss, settings, sample, seed
        )
        with use_compilation_cache(cache):
            estimate = getattr(estimators, estimator)(
                function_class,
                densify_for_class(x, function_class),
                key=seed,
                draws=draws and arguments.parse_scalar(draws),
                delta=delta,
                rtol=rtol,
                convention=convention.lower(),
                solver=solver,
                groups=TimeBlocks(block_size, block_gap) if block_size else sample.groups,
            )
    if as_json:
        # JSON cannot represent infinity.
        fields = {
            name: None if value in (math.inf, -math.inf) else value
            for name, value in estimate.to_dict().items()
        }
        fields |= {"seed": seed, "columns": sample.columns, "dropped": sample.dropped}
        typer.echo(json.dumps(fields))
    else:
        typer.echo(f"{estimate.explain()}\nColumns used: {format_list(sample.columns)}")


@app.command("sweep", no_args_is_help=True, short_help="Run the grid of experiments in a config.")
def run_sweep(
    config_path: Annotated[Path, Argument(metavar="CONFIG", help="A YAML, TOML or JSON file.")],
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The output directory. Required without --dry-run."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a setting, as in draws=100 or grid.class.radius=1,2.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate the config and list its cells. Write nothing.")
    ] = False,
    cache: CacheOption = True,
) -> None:
    """Run every cell of a config. A rerun computes only missing, failed or changed cells.

    A cell is one combination of settings: an estimate, or a model to train and certify.

    Example: radjax sweep configs/penguins/radius.yaml --out runs/radius
    """
    with _exit_on_error():
        results = sweep(
            config_path,
            output_directory,
            overrides=overrides or (),
            scheduler=scheduler,
            dry_run=dry_run,
            cache=cache,
        )
    typer.echo(results.format_cell_list() if dry_run else results.format_summary())
    if results.failed and not dry_run:
        raise typer.Exit(EXIT_FAILURE)


@app.command("report", no_args_is_help=True, short_help="Write the HTML report of a sweep.")
def run_report(
    directory: Annotated[Path, Argument(metavar="DIR", help="The output directory of a sweep.")],
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="The result columns of table.tex.")
    ] = None,
) -> None:
    """Write a sweep's report to DIR/report.html, with DIR/figures and DIR/table.tex."""
    with _exit_on_error():
        typer.echo(report(directory, columns=arguments.split_commas(columns) or None))


@contextlib.contextmanager
def _exit_on_error() -> Iterator[None]:
    """Convert an input or I/O error to a message without a traceback, and an exit status."""
    try:
        yield
    except (ValueError, TypeError, ImportError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        status = EXIT_FAILURE if isinstance(error, OSError) else EXIT_INVALID_INPUT
        raise typer.Exit(status) from None
