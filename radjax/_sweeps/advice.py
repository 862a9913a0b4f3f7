"""Translation of the library's remedies, which name Python arguments, to the keys of a config.

The library states each message once. A rule replaces only its remedy, so that the cause and the
offending values remain.
"""

import re
import traceback

from . import user_code
from .settings import Settings, is_function_reference, iterate_classes

GROUPS_ADVICE = (
    "Set data.block_size for a time series, data.groups to the column that identifies each row's "
    "subject or original, or data.groups: rows if the rows are independent"
)
_GROUPS = r"(?:holdout_|unlabeled_)?groups"
_FUNCTION = "a module:function"

# Pairs (regular expression, replacement), applied in order.
SETTING_RULES = (
    (
        rf"Pass {_GROUPS}=rj\.TimeBlocks\(size=\.\.\.\) for a time series.*are independent",
        GROUPS_ADVICE,
    ),
    (rf"\b{_GROUPS}=\S.* gives no complete block", "data.block_size gives no complete block"),
    (r"a longer gap with its smaller beta", "a longer data.block_gap with its smaller block_beta"),
    (rf"Pass {_GROUPS}= with the identifier", "Set data.groups to the column with the identifier"),
    (rf"For copies, pass {_GROUPS}=", "For copies, set data.groups"),
    (rf'Pass {_GROUPS}="rows"', "Write data.groups: rows"),
    (rf'pass {_GROUPS}="rows"', "write data.groups: rows"),
    (rf'\b{_GROUPS}="rows"', "data.groups: rows"),
    (r"Pass holdout=\(x_test, y_test\)", "Write holdout: true"),
    (r"pass (only )?holdout=(?:\(x_test, y_test\))?", r"write \1holdout: true"),
    (r"with holdout=, pass a function", "with holdout: true, return a function"),
    (r"pass a function and holdout=", "return a function, and write holdout: true"),
    (r"pass compress=True", "write compress: true"),
    (r"\bcompress=True", "compress: true"),
    (r"the rows of unlabeled\b=?", "the test set"),
    (r"\b(holdout|unlabeled)=(?:x_new)?(?![\w(])", r"\1: true"),
    (
        r"pass loss=rj\.losses\.Absolute\(\(low, high\)\)(.*?)another of rj\.losses",
        r"write loss: {name: absolute, target_range: [low, high]}\1another loss",
    ),
    (r"without loss=", "without a loss"),
    (r"^loss= needs", "the loss needs"),
    (
        r"pass classes= with the label of each of its outputs",
        "increase data.rows so that every class occurs, or return a model with classes_",
    ),
    (r"pass a model with decision_function", "return a model with decision_function"),
    (r"pass each W\.T", "return each W.T"),
    (r"pass (\[\(W1, b1\))", r"return \1"),
    (r'draws="all"', "draws: all"),
    (r"pass a number of draws, or None", "set draws to a number, or to auto"),
    (r"include_flatness=True", "include_flatness: true"),
    (r"solver=rj\.Ascent\(steps=\.\.\.\)", "solver.steps"),
    (
        r'call jax\.config\.update\("jax_enable_x64", True\)',
        "set the environment variable JAX_ENABLE_X64=1",
    ),
    (r"for one-hot labels, pass y\.argmax\(1\)", "set data.label to one column of classes"),
)
# These do not apply to a class that a user's function returns, which is written in Python.
CLASS_RULES = (
    (r"constraint=rj\.Ball\(radius\)", "class.constraint: {name: ball, radius: R}"),
    (r"wrap it in rj\.sign", "wrap it in {name: sign, operand: ...}"),
    (
        r"pass (it|the stack) to rj\.compose or rj\.loss_class first",
        r"make \1 the operand of compose or loss-class first",
    ),
    (r"localize each output before rj\.stack", "set local_radius on each operand of the stack"),
    (r"^rj\.localize takes", "local_radius takes"),
    (r"for rj\.localize", "for local_radius"),
    (
        r"standardize the columns of x, or replace a float32",
        "set data.standardise, increase local_radius, or replace a float32",
    ),
    (r"use a larger radius or fewer rows", "increase local_radius, or decrease data.rows"),
    (r"; use a subsample$", "; set data.rows"),
    (r"Subtract it with rj\.shift", "Subtract it with a shift class"),
    (r"\brj\.(union|boolean|stack)\b(?!\()", r"the \1 class"),
    (r"\brj\.power_loss\b", "the power-loss class"),
    (r"or use rj\.Parametric", "or use the parametric class"),
    (r"pass a function fit_predict", f"set class.estimator to {_FUNCTION} like fit_predict"),
    (r"unless lipschitz= is given", "unless lipschitz is set"),
    (r"Pass a constant that holds", "Set lipschitz to a constant that holds"),
    (r"with apply=$", "with class.apply"),
    (r'use norm="frobenius"', "write class.constraint.norm: frobenius"),
    (r"otherwise pass Precomputed\(gram\)", "otherwise use kernel: precomputed on a Gram matrix"),
    (
        r"for one gamma per feature, pass a NumPy array, and for a few separate gammas, pass "
        r"Kernel a list of kernels",
        "for a few separate gammas, write a union of kernel classes, and for one gamma per "
        f"feature, build the kernel in {_FUNCTION}",
    ),
)


def translate_advice(text: str, settings: Settings) -> str:
    """Return `text`, an error or an explanation for a cell with `settings`, in a config's terms."""
    names = [group.get("name") for group in iterate_classes(settings.get("class"))]
    rules = SETTING_RULES + (() if any(map(is_function_reference, names)) else CLASS_RULES)
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def is_from_user_code(error: BaseException) -> bool:
    """Return whether `error` passed through a user's function, where Python's remedy applies."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is user_code.UserFunction.__call__.__code__ for frame, _ in frames)
