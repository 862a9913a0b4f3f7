"""The maximum discrepancy of one given split of the rows."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._classes.base import FunctionClass, get_observations, validate_sample
from .._classes.dependency_tree import compute_closed_form_profile
from .._classes.evaluation import DIRECT_TOLERANCE, SupremumEvaluator
from .._classes.grouped import restrict_to_groups
from .._classes.local.detection import check_fixed_class, depends_on_sample
from .._classes.profile import BoundQuery
from .._classes.suprema import SupremumOptions
from .._classes.validation import validate_class
from .._core import checks
from .._core.arrays import SparseMatrix, detach_tensor
from .._core.conventions import get_convention
from .._core.formatting import format_upper_bound
from .._core.result import Result
from .._dependence.frames import check_alignment
from .._dependence.groups import Grouping, resolve_groups
from .._dependence.independence import Independence
from .._ops.devices import use_committed_device
from .._ops.program import isolate_settings
from .._ops.random import count_effective_rows, get_key_words
from .._solvers.ascent import convert_to_solver
from ..bounds._complexity import SPLIT_KIND, ClassProperties, Complexity
from .estimators import Groups, Solver


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SplitDiscrepancy(Result):
    """The maximum discrepancy of one split, as `compute_split_discrepancy` returns it.

    Attributes:
        value: the largest difference of means that a member attains. It may be negative.
        upper: a proved upper bound on the supremum; infinite if that is searched.
        exact: whether `value` is the supremum.
        convention: `"bartlett"`, `"koltchinskii"` or `"mohri"`.
        sizes: the numbers of rows, or of groups, in the first and in the second part.
        exchangeable: whether the caller declared the split independent of the rows.

    Examples:
        >>> import radjax as rj
        >>> result = rj.compute_split_discrepancy(rj.Stumps(), [0, 2, 1, 3])
        >>> round(result.value, 3), result.exact, result.sizes
        (1.0, True, (2, 2))
    """

    value: float
    upper: float
    exact: bool
    convention: str
    sizes: tuple[int, int]
    exchangeable: bool
    _method: str
    _properties: ClassProperties
    _independence: Independence
    _is_sample_dependent: bool

    @property
    def kind(self) -> str:
        """`"split discrepancy"`."""
        return SPLIT_KIND

    @property
    def n(self) -> int:
        """The number of rows, or of groups."""
        return sum(self.sizes)

    def explain(self) -> str:
        """Describe the split, the method, and whether a risk bound accepts the result.

        Returns:
            Several lines of text.
        """
        accuracy = "exact" if self.exact else "from below"
        upper = format_upper_bound(self.upper)
        lines = [
            f"Maximum discrepancy of {self._properties.description}",
            f"on one split into {self.sizes[0]:,} and {self.sizes[1]:,} "
            f"{self._independence.unit_name}",
            "",
            f"  value        {self.value:.4g}, {accuracy}: {self._method}",
            f"  upper bound  {upper if self.upper < math.inf else 'none for a searched supremum'}",
            f"  convention   {self.convention}: {get_convention(self.convention).factor}/n",
        ]
        if not self.exchangeable:
            lines += ["", "It depends on the split. A risk bound needs exchangeable=True."]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Collect the fields.

        Returns:
            Every field, `n`, and the class's description under `"class"`.
        """
        names = "value", "upper", "exact", "convention", "n", "sizes", "exchangeable"
        fields = {name: getattr(self, name) for name in names}
        return fields | {"class": self._properties.description}

    def __repr__(self) -> str:
        return (
            f"SplitDiscrepancy(value={self.value:.4g}, upper={format_upper_bound(self.upper)}, "
            f"exact={self.exact}, convention={self.convention!r}, sizes={self.sizes})"
        )

    def _format_rows(self) -> list[dict[str, str]]:
        numbers = {"value": f"{self.value:.4g}", "upper": format_upper_bound(self.upper)}
        return [{name: str(value) for name, value in self.to_dict().items()} | numbers]

    @property
    def _complexity(self) -> Complexity:
        """What `bounds.classification_by_discrepancy` reads. Its docstring derives the factor."""
        check_fixed_class(self._properties.description, self._is_sample_dependent)
        if not self.exchangeable:
            raise ValueError(
                "the discrepancy has exchangeable=False, and a split that depends on the rows can "
                "make a risk bound too small. Pass exchangeable=True to compute_split_discrepancy "
                "if the rows are in random order and the split was fixed beforehand; or use "
                "rj.discrepancy, which draws random splits"
            )
        if self.upper == math.inf:
            raise ValueError(
                f"the discrepancy of {self._properties.description} comes from {self._method}, "
                "and may be too small for a risk bound; use rj.discrepancy, which has a proved "
                "upper bound"
            )
        if self._independence.copy_factor > 1:
            raise ValueError(
                "x has duplicate rows, which lower the discrepancy if they fall in different "
                'parts of the split; pass groups= with an identifier for each row, or "rows" if '
                "they are independent"
            )
        return Complexity(
            upper=max(self.upper, 0),
            convention=get_convention(self.convention),
            row_count=self.n,
            output_count=1,
            properties=self._properties,
            independence=self._independence,
            deviation_factor=math.sqrt(sum(self.n / size for size in self.sizes) + 5),
        )


@isolate_settings()
def compute_split_discrepancy(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    split: ArrayLike | None = None,
    *,
    exchangeable: bool = False,
    convention: str = "bartlett",
    solver: Solver = None,
    groups: Groups = None,
) -> SplitDiscrepancy:
    """Compute the maximum discrepancy of one given split of the rows.

    It is the supremum over `f` of the mean of `f` on the first part minus its mean on the other
    rows. It depends on the order of the rows: a sorted sample can give the largest possible value,
    and two stacked copies give 0 for every class. `discrepancy` averages over random splits.

    Args:
        cls: a function class with one output.
        x: the `(n, d)` sample.
        split: the first part, as a Boolean mask or as row indices. It may have any size from 1 to
            `n - 1`. By default it is the first `n // 2` rows, as in Bartlett and Mendelson (2002).
        exchangeable: whether the split is independent of the rows, as for rows in random order and
            a split that is fixed beforehand. `bounds.classification_by_discrepancy` requires it.
        convention: `"koltchinskii"` and `"mohri"` halve the result of `"bartlett"`.
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.
        groups: the independent units, as for `rademacher`. `split` must keep each group whole, and
            by default takes the first half of the groups.

    Returns:
        The value, with a proved upper bound unless the supremum is searched.

    Examples:
        >>> import radjax as rj
        >>> x = [0, 1, 2, 3]
        >>> round(rj.compute_split_discrepancy(rj.Stumps(), x).value, 3)
        2.0
        >>> round(rj.compute_split_discrepancy(rj.Stumps(), x, split=[0, 2]).value, 3)
        1.0
    """
    cls, normalization = validate_class(cls), get_convention(convention)
    exchangeable = checks.validate_flag("exchangeable", exchangeable)
    options = SupremumOptions(False, convert_to_solver(solver), get_key_words(0), DIRECT_TOLERANCE)
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    if checks.is_tracing():
        raise TypeError(
            "rj.compute_split_discrepancy cannot run under jit, vmap or grad; use rj.suprema there"
        )
    if cls.output_count > 1:
        raise ValueError(
            f"cls must have one output, but {cls.describe()} has {cls.output_count:,}; pass it to "
            "rj.loss_class, or pass each output's multipliers to rj.suprema"
        )
    grouping = resolve_groups("groups", groups, x, len(sample))
    is_first = _resolve_split(split, x, len(sample), grouping)
    sizes = int(is_first.sum()), int((~is_first).sum())
    multipliers = np.where(is_first, 1 / sizes[0], -1 / sizes[1]) * (len(is_first) / 2)
    with use_committed_device((cls, sample)):
        restriction = restrict_to_groups(cls, sample, grouping)
        evaluator = SupremumEvaluator(restriction, options)
        result = evaluator.evaluate_array(multipliers[None].astype(np.float32))
        profile = compute_closed_form_profile(restriction, BoundQuery())
    unit = normalization.factor / len(is_first)
    upper = math.inf
    if restriction.info.bounds_each_draw:
        # The terms of one sum may cancel, so the rounding error is relative to their sizes.
        term_sum = np.linalg.norm(multipliers) * float(min(profile.width, profile.envelope))
        term_sum = term_sum if term_sum < math.inf else float(result.rounding_scale[0])
        upper = unit * float(float(result.upper[0]) + DIRECT_TOLERANCE * term_sum)
    observed_range = profile.seen and (float(profile.seen[0]), float(profile.seen[1]))
    return SplitDiscrepancy(
        value=unit * float(result.value[0]),
        upper=upper,
        exact=restriction.info.is_exact,
        convention=normalization.name,
        sizes=sizes,
        exchangeable=exchangeable,
        _method=restriction.info.method,
        _is_sample_dependent=depends_on_sample(cls),
        _properties=ClassProperties(
            cls.describe(), cls.sign_valued, observed_range or cls.value_range()
        ),
        _independence=Independence.from_arguments(
            x, get_observations(cls, sample), groups, grouping
        ),
    )


def _resolve_split(
    split: ArrayLike | None, x: object, row_count: int, grouping: Grouping | None
) -> np.ndarray:
    """Return a mask of the first part, with one entry for each row or group."""
    unit_count = grouping.group_count if grouping else row_count
    half_count = count_effective_rows("discrepancy", unit_count) // 2
    if split is None:
        return np.arange(unit_count) < half_count
    mask = _convert_to_mask(split, x, row_count)
    if grouping:
        row_mask, mask = mask[grouping.rows], mask[grouping.find_first_rows()]
        if (is_divided := row_mask != mask[grouping.group_indices]).any():
            raise ValueError(
                f"split separates row {grouping.rows[is_divided.argmax()]} from other rows of its "
                "group; put each group of groups= in one part"
            )
    if mask.all() or not mask.any():
        raise ValueError(
            f"split selects {mask.sum():,} of {unit_count:,} {'groups' if grouping else 'rows'}, "
            "but each of the two parts needs at least one"
        )
    return mask


def _convert_to_mask(split: ArrayLike, x: object, row_count: int) -> np.ndarray:
    array = np.asarray(detach_tensor(split))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise TypeError(
            "split must be a one-dimensional Boolean mask or array of row indices, but has shape "
            f"{array.shape} and dtype {array.dtype}"
        )
    if array.dtype == bool:
        check_alignment("x", x, "split", split)
        if len(array) != row_count:
            raise ValueError(f"split has {len(array):,} entries, but x has {row_count:,} rows")
        return array
    if (is_outside := (array < 0) | (array >= row_count)).any():
        raise ValueError(
            f"split has the row index {array[is_outside][0]}, but indices must be from 0 to "
            f"{row_count - 1}; for a mask, pass Booleans"
        )
    counts = np.bincount(array.astype(np.int64), minlength=row_count)
    if counts.max() > 1:
        raise ValueError(
            f"split repeats the row index {counts.argmax()}; list each row of the first part once, "
            "or pass a mask with the Boolean dtype"
        )
    return counts > 0
