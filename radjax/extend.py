"""The types for a function class that defines `restrict_to_sample`."""

from ._classes.profile import BoundQuery, BoundRule
from ._classes.restriction import ClassInfo, Dependency, Restriction
from ._classes.suprema import Suprema, SupremumOptions
from ._ops.multipliers import BatchShape, MultiplierBatch
from ._solvers.parameterizations.base import Outputs, Parameterization, RowIntervals

__all__ = [
    "BatchShape",
    "BoundQuery",
    "BoundRule",
    "ClassInfo",
    "Dependency",
    "MultiplierBatch",
    "Outputs",
    "Parameterization",
    "Restriction",
    "RowIntervals",
    "Suprema",
    "SupremumOptions",
]
