"""The public functions that build classes from classes, with the validation of their arguments."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from .._core import checks
from .._core.array_api import get_namespace
from .._core.arrays import (
    convert_to_array,
    convert_to_device_array,
    copy_arrays,
)
from .._core.pytree import partition_pytree
from .._core.types import AnyArray, Numeric
from .._losses.base import AbstractLoss, Loss, copy_labels, get_function_name, takes_label_first
from .._losses.classification import DecisionLoss
from .base import (
    FunctionClass,
    Stack,
    check_operand_count,
    defer_operation,
    split_outputs,
    stack_outputs,
)
from .composite.affine import Shifted
from .composite.boolean import Boolean, Sign, build_truth_table
from .composite.contraction import Composed, PowerLoss
from .composite.decisions import DecisionCosts
from .composite.functions import get_function_properties
from .composite.unions import Hull, Union
from .restriction import ValueRange
from .validation import validate_class

MAX_POWER = 100

ClassOrList = FunctionClass | Sequence[FunctionClass]


def union(*classes: ClassOrList) -> FunctionClass:
    """Form the class of the functions that belong to any of `classes`.

    Args:
        *classes: classes with the same number of outputs, other than stacks, or one list of them.

    Returns:
        The union. It is exact if the classes are.

    Examples:
        >>> import radjax as rj
        >>> rj.union(rj.Stumps(), rj.Trees(2))
        union(Stumps(), Trees(depth=2))
    """
    operands = _validate_classes("rj.union", classes)
    if len(operands) == 1:
        return operands[0]
    if deferred := _defer_call(union, operands):
        return deferred
    if any(isinstance(cls, Stack) for cls in operands):
        raise TypeError(
            "rj.union takes no stack, whose absolute value is taken for each output; pass the "
            "stack to rj.compose or rj.loss_class first"
        )
    if len(output_counts := {cls.output_count for cls in operands}) > 1:
        raise ValueError(
            f"the classes of a union must have one number of outputs, not {sorted(output_counts)}"
        )
    return Union.from_flattened("rj.union", operands)


def hull(cls: FunctionClass) -> FunctionClass:
    """Form the convex hull of a class.

    Args:
        cls: the class.

    Returns:
        The convex combinations of its members. They have the same complexity as `cls`, but a
        nonlinear function of them may have more.

    Examples:
        >>> import radjax as rj
        >>> rj.hull(rj.Stumps()).exact
        True
    """
    cls = validate_class(cls)
    return _defer_call(hull, (cls,)) or stack_outputs(Hull((part,)) for part in split_outputs(cls))


def shift(cls: FunctionClass, h: ArrayLike) -> FunctionClass:
    """Add a fixed function to every member: `f(x_i) + h_i`.

    Args:
        cls: the class of `f`.
        h: a number, or one entry per row; for several outputs, optionally one column for each.

    Returns:
        The shifted class. It is exact if `cls` is.

    Examples:
        >>> import radjax as rj
        >>> rj.shift(rj.Stumps(), 1.0).value_range()
        (0.0, 2.0)
    """
    cls = validate_class(cls)
    if deferred := _defer_call(shift, (cls,), h):
        return deferred
    outputs = split_outputs(cls)
    offsets = iter(_validate_offsets(h, sum(output.output_count for output in outputs)))

    def shift_output(output: FunctionClass) -> FunctionClass:
        columns = list(itertools.islice(offsets, output.output_count))
        if len(columns) == 1 or not columns[0].ndim:
            return Shifted((output,), columns[0])
        return Shifted((output,), get_namespace(columns).stack(columns, 1))

    return stack_outputs(map(shift_output, outputs))


def stack(*classes: ClassOrList) -> FunctionClass:
    """Form the vectors `(f_1(x), ..., f_m(x))`, as the input of `compose` or `loss_class`.

    Args:
        *classes: the class of each output, or one list of them.

    Returns:
        The vector-valued class, whose complexity is the sum of the outputs'. A single class is
        returned unchanged.

    Examples:
        >>> import radjax as rj
        >>> rj.stack([rj.Linear()] * 3).output_count
        3
    """
    operands = _validate_classes("rj.stack", classes)
    if len(operands) > 1 and (deferred := _defer_call(stack, operands)):
        return deferred
    return stack_outputs(output for cls in operands for output in split_outputs(cls))


def sign(cls: FunctionClass) -> FunctionClass:
    """Threshold every member: +1 where `f(x) >= 0`, and -1 elsewhere.

    Args:
        cls: the class of `f`.

    Returns:
        The class of signs. Its upper bound comes from counting labelings.

    Examples:
        >>> import radjax as rj
        >>> halfspaces = rj.sign(rj.Linear(bias=1.0))
        >>> halfspaces.value_range()
        (-1.0, 1.0)
    """
    cls = validate_class(cls)
    if deferred := _defer_call(sign, (cls,)):
        return deferred
    outputs = split_outputs(cls)
    return stack_outputs(output if output.sign_valued else Sign((output,)) for output in outputs)


def boolean(g: Callable[..., ArrayLike], *classes: ClassOrList) -> FunctionClass:
    """Combine classifiers with a Boolean function: `g(f_1(x), ..., f_k(x))`.

    Args:
        g: takes `k` arrays of -1 and +1, and returns such an array or Booleans, with True for +1.
        *classes: up to 16 classes with values -1 and +1, or one list of them.

    Returns:
        The combined class. Its complexity is at most the sum of the operands', plus a term for
        the absolute value.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> rj.boolean(np.minimum, rj.Stumps(), rj.Stumps())
        boolean(minimum, Stumps(), Stumps())
    """
    _check_function("g", g)
    listed = _validate_classes("rj.boolean", classes)
    return _build_boolean(build_truth_table(g, len(listed)), get_function_name(g, "g"), *listed)


def _build_boolean(table: np.ndarray, name: str, *classes: FunctionClass) -> FunctionClass:
    operation = Partial(_build_boolean, table, name)
    if deferred := _defer_call(operation, classes, name="boolean", known_range=(-1.0, 1.0)):
        return deferred
    return Boolean(tuple(_validate_scalar("rj.boolean", cls) for cls in classes), table, name)


def power_loss(cls: FunctionClass, h: ArrayLike, q: float) -> FunctionClass:
    """Form the losses `|f(x_i) - h_i|^q`.

    Args:
        cls: the class of `f`, with one output.
        h: the targets: a number, or one entry per row.
        q: the power, from 1 to 100.

    Returns:
        The loss class. Its Lipschitz constants come from the proved range of `cls` on each row.

    Examples:
        >>> import radjax as rj
        >>> rj.power_loss(rj.Stumps(), 0.5, q=2).value_range()
        (0.0, 2.25)
    """
    power = checks.validate_real("q", q)
    if not 1 <= power <= MAX_POWER:
        raise ValueError(
            f"q must be between 1, below which a power is not Lipschitz, and {MAX_POWER}, "
            f"but is {q}"
        )
    if deferred := _defer_call(power_loss, (validate_class(cls),), h, power):
        return deferred
    return PowerLoss((_validate_scalar("rj.power_loss", cls),), _validate_offsets(h, 1)[0], power)


def compose(
    phi: Callable[[Array], ArrayLike],
    cls: FunctionClass,
    lipschitz: Numeric | None = None,
    *,
    norm: float | str = 2,
    value_range: ValueRange | None = None,
) -> FunctionClass:
    """Apply a function to every member: `phi(f(x))`.

    Args:
        phi: maps one row's value to a number, and is written with `jax.numpy`. With several
            outputs, that value is a vector.
        cls: the class of `f`.
        lipschitz: a Lipschitz constant of `phi` between the least and the largest value of the
            class. The upper bound assumes it. It is checked on sampled values, which can refute it
            but not prove it. A class with finitely many members needs none.
        norm: 2 or `"inf"`: the norm in which `lipschitz` measures a vector.
        value_range: `(low, high)`, if `phi` never leaves it. It can lower the upper bound, and
            gives `Estimate.expected` its range.

    Returns:
        The composed class.

    Examples:
        >>> import jax.numpy as jnp
        >>> import radjax as rj
        >>> rj.compose(jnp.tanh, rj.Linear(), lipschitz=1).value_range()
        (-1.0, 1.0)
    """
    _check_function("phi", phi)
    properties = get_function_properties(phi)
    if value_range is None and math.isfinite(properties.high):
        value_range = properties.low, properties.high
    return _build_composed(validate_class(cls), phi, None, lipschitz, norm, value_range)


def loss_class(
    loss: AbstractLoss | Callable[[Array, Array], ArrayLike],
    cls: FunctionClass,
    y: ArrayLike,
    lipschitz: Numeric | None = None,
    *,
    norm: float | str = 2,
    value_range: ValueRange | None = None,
) -> FunctionClass:
    """Form the losses of every member: `loss(f(x_i), y_i)`.

    Args:
        loss: one of `rj.losses`, which brings its range and its Lipschitz constant. Or a function
            `loss(prediction, label)` for one row, written with `jax.numpy`. If its first parameter
            is named `y`, `y_true`, `label(s)` or `target(s)`, it gets the label first.
        cls: the class of `f`.
        y: one label per row. For a function, the labels must be numeric.
        lipschitz: a Lipschitz constant of a function in the prediction, as for `compose`.
        norm: 2 or `"inf"`: the norm in which `lipschitz` measures a vector.
        value_range: `(low, high)`, if a function never leaves it.

    Returns:
        The loss class.

    Examples:
        >>> import radjax as rj
        >>> errors = rj.loss_class(lambda value, label: value != label, rj.Stumps(), [1, -1, 1])
        >>> errors.exact, errors.value_range()
        (True, (0.0, 1.0))
        >>> rj.loss_class(rj.losses.Ramp(1.0), rj.Linear(output_count=3), [0, 2, 1])
        loss_class(Ramp(1), Linear(radius=1, norm=2, bias=0, output_count=3), y)
    """
    if isinstance(loss, type) and issubclass(loss, AbstractLoss):
        raise TypeError(f"loss is the Python type {loss.__name__}; call it: {loss.__name__}(...)")
    _check_function("loss", loss)
    cls = validate_class(cls)
    if not isinstance(loss, AbstractLoss):
        return _build_composed(cls, loss, copy_labels(y), lipschitz, norm, value_range)
    if lipschitz is not None or value_range is not None or norm != 2:
        raise TypeError(
            f"{loss!r} has its own Lipschitz constant and range; omit lipschitz, norm and "
            "value_range"
        )
    return _apply_loss(cls, loss, y)


def _apply_loss(cls: FunctionClass, loss: AbstractLoss, y: ArrayLike) -> FunctionClass:
    if deferred := _defer_call(
        _apply_loss, (cls,), loss, y, name="loss_class", known_range=loss.value_range
    ):
        return deferred
    labels = loss.encode_labels(y, cls.output_count)
    constant = loss.get_lipschitz(cls.output_count)
    if isinstance(loss, Loss):
        return _build_composed(cls, loss.function, labels, constant, 2, loss.value_range)
    if isinstance(loss, DecisionLoss):
        if cls.output_count > 1:
            low, high = map(np.asarray, loss.value_range)
            return DecisionCosts((cls,), loss, labels, (low, high))
        cls = sign(cls)
    composed = _build_composed(cls, loss, labels, constant, 2, loss.value_range)
    return dataclasses.replace(composed, name=repr(loss), is_proved=True)


def _build_composed(
    cls: FunctionClass,
    function: Callable[..., ArrayLike],
    labels: AnyArray | None,
    lipschitz: object,
    norm: object,
    value_range: object,
) -> FunctionClass:
    p = checks.validate_exponent("norm", norm)
    if p not in (2, math.inf):
        raise ValueError(
            f'norm must be 2 or "inf", the norms in which vector contraction holds, but is {p:g}'
        )
    known_range = (
        None if value_range is None else checks.validate_interval("value_range", value_range)
    )
    constant = None if lipschitz is None else checks.validate_radius("lipschitz", lipschitz)
    arguments = function, labels, constant, p, known_range
    name = "compose" if labels is None else "loss_class"
    if deferred := _defer_call(
        _build_composed, (cls,), *arguments, name=name, known_range=known_range
    ):
        return deferred
    return Composed(
        operands=split_outputs(cls) if cls.multipliers_per_row == 1 else (cls,),
        function=partition_pytree(copy_arrays(function)),
        lipschitz=constant,
        labels=labels,
        labels_first=labels is not None and takes_label_first(function),
        norm=p,
        limits=known_range and (np.asarray(known_range[0]), np.asarray(known_range[1])),
        name=get_function_name(function, "phi" if labels is None else "loss"),
        is_proved=False,
    )


def _defer_call(
    operation: Callable[..., FunctionClass],
    operands: tuple[FunctionClass, ...],
    *arguments: object,
    name: str = "",
    known_range: ValueRange | None = None,
) -> FunctionClass | None:
    template = f"{name or operation.__name__}({', '.join(['{}'] * len(operands))})"
    return defer_operation(operation, template, operands, *arguments, known_range=known_range)


def _validate_classes(caller: str, arguments: Sequence[object]) -> tuple[FunctionClass, ...]:
    if len(arguments) == 1 and isinstance(arguments[0], list | tuple):
        arguments = arguments[0]
    check_operand_count(caller, len(arguments))
    return tuple(map(validate_class, arguments))


def _validate_scalar(caller: str, argument: object) -> FunctionClass:
    cls = validate_class(argument)
    if cls.output_count > 1:
        raise TypeError(
            f"{caller} takes classes with one output, but {cls!r} has {cls.output_count}; "
            "pass it to rj.compose or rj.loss_class first"
        )
    return cls


def _validate_offsets(h: ArrayLike, output_count: int) -> list[AnyArray]:
    """For each output, a private copy of one number or of one entry per row."""
    if callable(h):
        raise TypeError(
            "h must be an array with one entry per row, not a function or a class; "
            "for a class, use F + G"
        )
    if not isinstance(h, list | tuple) and np.ndim(h) == 0:
        return [checks.validate_factor("h", h)] * output_count
    values = convert_to_array("h", h)
    if isinstance(values, np.ndarray):
        values = values.astype(np.float64)
    else:
        values = convert_to_device_array(copy_arrays(values))
    if values.shape[1:] not in ((), (1,), (output_count,)):
        entry = "row and output" if output_count > 1 else "row"
        raise ValueError(f"h must have one entry per {entry}, but has shape {values.shape}")
    columns = values.reshape(len(values), -1)
    return [columns[:, index % columns.shape[1]] for index in range(output_count)]


def _check_function(name: str, function: object) -> None:
    if callable(function):
        return
    message = f"{name} must be a function, not {type(function).__name__}"
    if isinstance(function, FunctionClass):
        message += "; the function comes first, then the class"
    raise TypeError(message)
