"""Random nested classes, each with a float64 table of its members that shares no code with radjax.

A continuous class has one weight, on a fine grid, so its table has nearly the same complexity.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import radjax as rj
from tests.support import oracles

MAX_COLUMN_COUNT = 60_000
WEIGHT_GRID = np.linspace(-1, 1, 121)
MIXTURE_STEP_COUNT = 40
OPERATORS = (
    "scale",
    "sum",
    "union",
    "hull",
    "shift",
    "compose",
    "power",
    "loss",
    "stack",
    "sign",
    "boolean",
)


class TabulatedClass(NamedTuple):
    cls: rj.FunctionClass
    table: np.ndarray
    is_complete: bool  # the table holds every member


class TableTooLargeError(Exception):
    pass


def deduplicate_columns(table):
    return np.unique(table.round(12), axis=1)


def combine_columns(function, *tables):
    """Return `function` of every choice of one column from each table."""
    if np.prod([float(table.shape[1]) for table in tables]) > MAX_COLUMN_COUNT:
        raise TableTooLargeError
    choices = np.array(list(itertools.product(*(range(table.shape[1]) for table in tables)))).T
    columns = (table[:, indices] for table, indices in zip(tables, choices, strict=True))
    return deduplicate_columns(function(*columns))


def build_tree_table(x, depth):
    stumps = deduplicate_columns(oracles.build_stump_table(x))
    if depth == 1:
        return stumps
    subtrees = build_tree_table(x, depth - 1)
    trees = [combine_columns(np.where, root[:, None] > 0, subtrees, subtrees) for root in stumps.T]
    return deduplicate_columns(np.hstack(trees))


def build_hull_table(table):
    """Return convex combinations of the columns, with weights on a grid."""
    if table.shape[1] > 3:
        raise TableTooLargeError
    counts = itertools.product(range(MIXTURE_STEP_COUNT + 1), repeat=table.shape[1])
    weights = np.array([row for row in counts if sum(row) == MIXTURE_STEP_COUNT])
    return table @ (weights / MIXTURE_STEP_COUNT).T


def compute_ramp_loss(prediction, label, xp=jnp):
    return xp.clip(1 - prediction * label, 0, 1)


def compute_zero_one_loss(prediction, label):
    return prediction != label


def compute_signs(table):
    return np.where(table >= 0, 1.0, -1.0)


def create_leaf_class(structure_rng, rng, x):
    radius = rng.choice([0.5, 1.0, 3.0])
    kinds = ["finite", "finite", "stumps", "trees", "linear", "linear", "kernel"]
    match structure_rng.choice(kinds):
        case "finite":
            table = rng.normal(rng.choice([0, 1]), radius, (len(x), 3))
            return TabulatedClass(rj.Finite(table), table, True)
        case "stumps":
            return TabulatedClass(rj.Stumps(), build_tree_table(x, 1), True)
        case "trees":
            return TabulatedClass(rj.Trees(2), build_tree_table(x, 2), True)
        case "linear":
            return TabulatedClass(rj.Linear(radius), radius * x * WEIGHT_GRID, False)
    feature = rng.normal(size=(len(x), 1))
    cls = rj.Kernel(rj.Precomputed(feature @ feature.T), radius)
    return TabulatedClass(cls, radius * feature * WEIGHT_GRID, False)


def create_sign_class(operand, offset):
    """The offset keeps every value away from zero, where float32 and float64 could disagree."""
    cls, table, is_complete = operand
    if isinstance(cls, rj.Linear | rj.Kernel):
        # A sign pattern may hold on an interval of weights narrower than a step of WEIGHT_GRID.
        table = table[:, -1:] * np.linspace(-1, 1, 20_001)
    table = deduplicate_columns(compute_signs(table + offset))
    return TabulatedClass(rj.sign(rj.shift(cls, offset[:, 0])), table, is_complete)


def create_nested_class(structure_rng, rng, x, depth, operator=None):
    """`structure_rng` chooses the operators and the leaves, and `rng` their numeric arguments."""
    if depth == 0:
        return create_leaf_class(structure_rng, rng, x)
    operator = operator or structure_rng.choice(OPERATORS)
    first = create_nested_class(structure_rng, rng, x, depth - 1)
    second = create_nested_class(structure_rng, rng, x, structure_rng.integers(depth))
    offset = rng.normal(size=(len(x), 1))
    is_complete = first.is_complete
    if operator in ("sum", "union", "stack", "boolean"):
        is_complete &= second.is_complete
    match operator:
        case "scale":
            factor = rng.choice([-2.0, 0.5])
            cls = factor * first.cls
            table = factor * first.table
        case "sum":
            cls = first.cls + second.cls
            table = combine_columns(np.add, first.table, second.table)
        case "union":
            cls = rj.union(first.cls, second.cls)
            table = np.hstack([first.table, second.table])
        case "hull":
            return TabulatedClass(rj.hull(first.cls), build_hull_table(first.table), False)
        case "shift":
            cls = rj.shift(first.cls, offset[:, 0])
            table = first.table + offset
        case "compose":
            name = structure_rng.choice(["tanh", "abs", "cos"])
            cls = rj.compose(getattr(jnp, name), first.cls, lipschitz=1)
            table = getattr(np, name)(first.table)
        case "power":
            exponent = structure_rng.choice([1, 1.5, 2])
            cls = rj.power_loss(first.cls, offset[:, 0], exponent)
            table = abs(first.table - offset) ** exponent
        case "loss":
            labels = compute_signs(offset)
            cls = rj.loss_class(compute_ramp_loss, first.cls, labels[:, 0], lipschitz=1)
            table = compute_ramp_loss(first.table, labels, np)
        case "stack":
            norm = structure_rng.choice([2, np.inf])
            cls = rj.compose(jnp.max, rj.stack(first.cls, second.cls), lipschitz=1, norm=norm)
            table = combine_columns(np.maximum, first.table, second.table)
        case "sign":
            return create_sign_class(first, offset)
        case _:
            gate = structure_rng.choice([np.minimum, np.multiply, np.maximum])
            first = create_sign_class(first, offset)
            second = create_sign_class(second, -offset)
            cls = rj.boolean(gate, first.cls, second.cls)
            table = combine_columns(gate, first.table, second.table)
    return TabulatedClass(cls, table, is_complete)


def create_random_classes(seed, row_count, depth, count, operator=None):
    """Return `count` pairs of a one-feature sample with a duplicate row, and a class on it.

    The classes have the same structure, so they compile once.
    """
    for attempt in itertools.count():
        rng = np.random.default_rng([seed, attempt])
        pairs = []
        try:
            for _ in range(count):
                x = rng.normal(size=(row_count, 1))
                x[-1] = x[0]
                structure_rng = np.random.default_rng([seed, attempt, 0])
                pairs.append((x, create_nested_class(structure_rng, rng, x, depth, operator)))
        except TableTooLargeError:
            continue
        return pairs
