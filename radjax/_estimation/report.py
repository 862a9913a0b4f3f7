"""The parts of `Estimate.explain` that describe the stopping rule and the upper bound's proof."""

from .._core.formatting import format_upper_bound
from ..bounds._confidence import StoppingRule
from .derivation import Derivation
from .details import EstimateDetails

KIND_NAMES = {
    "rademacher": ("Rademacher complexity", "random signs"),
    "gaussian": ("Gaussian complexity", "Gaussian noise"),
    "discrepancy": ("Maximum discrepancy", "a random split of the rows into halves"),
}


def describe_stopping(rule: StoppingRule | None, is_capped: bool) -> str:
    if rule is None:
        return "all that there are"
    if rule.rtol == 1:
        return "as requested"
    goal = f"the standard error was under {100 * rule.rtol:g}% of the value"
    return f"the cap, reached before {goal}" if is_capped else f"until {goal}"


def format_derivations(
    details: EstimateDetails, kind: str, unit: float, is_absolute: bool
) -> list[str]:
    """The rules behind the upper bound; or, if the draws gave it, those of the closed form."""
    if details.derivation.dependencies:
        title, derivation = "The upper bound, rule by rule:", details.derivation
    elif details.closed_form.dependencies and kind != "discrepancy":
        title, derivation = "The rules alone give:", details.closed_form
    else:
        return []
    return ["", title, *(f"  {line}" for line in _format_tree(derivation, unit, is_absolute))]


def _format_tree(derivation: Derivation, unit: float, is_absolute: bool) -> list[str]:
    rule, dependencies = derivation.rule, derivation.dependencies
    heading = f"{format_upper_bound(unit * derivation.value)} for {derivation.description}"
    if derivation.signed and is_absolute:
        heading += ", without the absolute value"
    if not (rule and dependencies):
        return [heading, f"   by {derivation.source}"]

    terms = [format_upper_bound(unit * dependency.value) for dependency in dependencies]
    if len(terms) == 1:
        formula = terms[0]
    else:
        formula = f"max({', '.join(terms)})" if rule.uses_maximum else f"({' + '.join(terms)})"
    if rule.addend:
        formula += f" + {format_upper_bound(unit * float(rule.addend))}"
    lines = [heading, f"|  by {derivation.source}: {float(rule.factor):.4g} * {formula}"]
    for number, dependency in enumerate(dependencies, 1):
        first, *rest = _format_tree(dependency, unit, is_absolute)
        indent = "   " if number == len(dependencies) else "|  "
        lines += [f"+- {first}", *(indent + line for line in rest)]
    return lines
