"""Every class, composite and estimator on NumPy input of irregular shapes, without baselines."""

import time

import numpy as np
lazy import equinox as eqx
lazy import jax

import radjax as rj
from experiments.tables import print_header, print_row
from experiments.timing import Run, time_run

from .measure import format_duration, run_in_subprocess

SHAPES = (300, 7), (3001, 37), (30_011, 37)
EXACT_DRAW_COUNT, SEARCH_DRAW_COUNT = 250, 30
MAX_GRAM_ROW_COUNT = 3001
# Expressions in the rows x and the labels y. A leading * marks a class whose suprema need a search.
EXPRESSIONS = (
    "Finite()",
    "Linear(norm=1)",
    "Linear(norm=3, bias=1)",
    "Kernel(RBF(0.03))",
    "Kernel(Laplacian(0.03))",
    "Kernel(Matern(0.2))",
    "Kernel(Polynomial(2))",
    "Kernel(Precomputed(x @ x.T))",
    "Kernel(lambda a, b: jnp.exp(a @ b / 37))",
    "Kernel(RBF((0.01, 0.1)))",
    "Kernel([RBF(0.01), RBF(0.1)])",
    "Stumps()",
    "*Trees(3)",
    "*TwoLayer(2)",
    "*MLP((32, 32))",
    "*Parametric(eqx.nn.MLP(d, 1, 16, 1, key=key), Ball(2))",
    "hull(2 * Linear() + Stumps())",
    "union(shift(Linear(), y), Stumps())",
    "loss_class(zero_one, Stumps(), y)",
    "*compose(jnp.tanh, Linear(), 1)",
    "*power_loss(Linear(), y, 2)",
    "*loss_class(hinge, Linear(), y, 1)",
    "*sign(Linear())",
    "*boolean(jnp.minimum, Stumps(), Stumps())",
    "*compose(jnp.max, stack(Linear(), Linear()), 1)",
)
OTHER_ESTIMATOR_EXPRESSIONS = "Linear(norm=1)", "Kernel(RBF(0.03))", "Stumps()", "*TwoLayer(2)"


def evaluate_class(expression: str, **variables: object) -> rj.FunctionClass:
    """Evaluate `expression`, importing only the public names of radjax that occur in it."""
    public_names = {name: getattr(rj, name) for name in rj.__all__ if name in expression}
    return eval(expression, public_names | variables)


def build_run(n: int, d: int, kind: str, expression: str) -> Run:
    x = np.random.default_rng(n).normal(size=(n, d))
    function_class = evaluate_class(
        expression.lstrip("*"),
        x=x,
        y=np.sign(x[:, 0]),
        d=d,
        key=jax.random.key(0),
        eqx=eqx,
        jnp=jax.numpy,
        zero_one=lambda prediction, label: (1 - prediction * label) / 2,
        hinge=lambda prediction, label: jax.numpy.maximum(1 - prediction * label, 0),
    )
    draw_count = SEARCH_DRAW_COUNT if expression.startswith("*") else EXACT_DRAW_COUNT
    return lambda: getattr(rj, kind)(function_class, x, key=0, draws=draw_count).value


def time_shapes(kind: str, expression: str) -> list[str]:
    """Return the cold and the warm time of each shape. The first includes the import of JAX."""
    cells = []
    for n, d in SHAPES:
        if "Precomputed" in expression and n > MAX_GRAM_ROW_COUNT:
            cells += "", ""
            continue
        start_time = time.perf_counter()
        run = build_run(n, d, kind, expression)
        run()
        cold_seconds = time.perf_counter() - start_time
        cells += format_duration(cold_seconds), format_duration(time_run(run)[0])
    return cells


def print_table() -> None:
    columns = [f"{n:,} × {d}, {state}" for n, d in SHAPES for state in ("cold", "warm")]
    print_header("Class", *columns)
    for kind in ("rademacher", "gaussian", "discrepancy"):
        for expression in EXPRESSIONS if kind == "rademacher" else OTHER_ESTIMATOR_EXPRESSIONS:
            name = f"`{expression[1:]}`†" if expression.startswith("*") else f"`{expression}`"
            if kind != "rademacher":
                name += f", {kind}"
            print_row(name, *run_in_subprocess(time_shapes, kind, expression))
