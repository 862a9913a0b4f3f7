"""Stage 2: draw the suprema of the classes in a dependency tree, until the stopping rule is met."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .._classes.capabilities import reduce_for_gaussians
from .._classes.dependency_tree import DependencyNode, DependencyTree
from .._classes.evaluation import SupremumEvaluator
from .._classes.profile import SampledKind
from .._classes.restriction import Dependency
from .._classes.suprema import Suprema
from .._classes.upper_tail import UpperTail
from .._core import checks
from .._core.progress import show_progress
from .._core.pytree import concatenate_leaves
from .._core.types import AnyArray
from .._ops.multipliers import MultiplierBatch
from .._ops.random import MAX_DRAW_COUNT, draw_batch, enumerate_draws
from ..bounds._confidence import StoppingRule
from .variance_reduction import (
    ControlVariate,
    build_control_variate,
    choose_averaged_values,
    subtract_baseline,
)

Draws = int | Literal["all"] | None

TOLERANCE = 1e-4  # the rounding error allowed in a supremum; confidence limits are widened by it
COARSE_TOLERANCE = 1e-3  # the most that is allowed instead, where a class gains speed by it
MIN_EXACT_DRAW_COUNT, MIN_SEARCHED_DRAW_COUNT = 128, 32
TYPICAL_RELATIVE_DEVIATION = 0.1  # of a supremum
# The lower limit uses the draws without a control variate, so they too must reach this rtol.
UNCONTROLLED_RTOL = 0.01
# A cover of a composite takes about as long as a search on 24 draws.
MIN_COVERED_DRAW_COUNT, MAX_COVERED_RTOL = 256, 0.02


def validate_draws(draws: Draws) -> Draws:
    if draws is None or (isinstance(draws, str) and draws == "all"):
        return draws
    return checks.validate_count("draws", draws, MAX_DRAW_COUNT)


class SamplingPlan(NamedTuple):
    key: AnyArray
    kind: str
    draws: Draws
    rtol: float

    @property
    def coarse_tolerance(self) -> np.ndarray:
        """Small compared with the relative standard error, which is below 1 / sqrt(draws)."""
        allowed = 0.1 / math.sqrt(self.draws) if isinstance(self.draws, int) else self.rtol / 3
        return np.asarray(np.clip(allowed, TOLERANCE, COARSE_TOLERANCE), np.float32)

    @property
    def has_many_draws(self) -> bool:
        """Whether a search will take much longer than a cover of a composite."""
        if self.draws is None:
            return self.rtol <= MAX_COVERED_RTOL
        return self.draws == "all" or self.draws >= MIN_COVERED_DRAW_COUNT

    @property
    def dependency_kind(self) -> SampledKind:
        """How dependencies are sampled. The bounds for a discrepancy come from signs."""
        if self.draws == "all":
            return "enumerated"
        return "gaussian" if self.kind == "gaussian" else "rademacher"

    def plan_dependency(self, dependency: Dependency) -> SamplingPlan:
        """A dependency needs no search, so it is cheap to sample to a smaller rtol."""
        sampled_kind = dependency.query.sampled_kind
        return SamplingPlan(
            key=self.key,
            kind="gaussian" if sampled_kind == "gaussian" else "rademacher",
            draws="all" if sampled_kind == "enumerated" else None,
            rtol=self.rtol / dependency.rtol_divisor,
        )

    def choose_stopping_rule(self, is_exact: bool) -> StoppingRule | None:
        """None stands for enumeration."""
        if self.draws == "all":
            return None
        if self.draws is not None:
            return StoppingRule(self.draws, self.draws)
        min_count = MIN_EXACT_DRAW_COUNT if is_exact else MIN_SEARCHED_DRAW_COUNT
        # An absolute supremum's variance is at most its squared mean, so half of this is enough.
        max_count = round(2 / max(self.rtol**2, 1 / MAX_DRAW_COUNT))
        return StoppingRule(min_count, min(max(max_count, min_count), MAX_DRAW_COUNT), self.rtol)


class SamplingTask(NamedTuple):
    """All that determines the random draws for one class."""

    evaluator: SupremumEvaluator
    plan: SamplingPlan
    stopping_rule: StoppingRule
    control_variate: ControlVariate | None


DrawSuprema = Callable[[SamplingTask], Suprema]


@dataclasses.dataclass(frozen=True)
class DrawnSuprema:
    """The draws for one class, and the views of them that the estimate and its limits use."""

    result: Suprema
    stopping_rule: StoppingRule | None  # None if every draw was enumerated
    is_non_negative: bool
    control_variate: ControlVariate | None = None

    @functools.cached_property
    def suprema(self) -> np.ndarray:
        """The reported suprema. With a fixed draw count, they have no variance reduction."""
        if self.stopping_rule and not self.stopping_rule.is_fixed:
            return subtract_baseline(self.result, self.is_non_negative)
        values = np.asarray(self.result.value, np.float64)
        return values if self.result.offset is None else values + self.result.offset

    @functools.cached_property
    def averaged_values(self) -> np.ndarray:
        """The values whose mean is the estimate."""
        if self.control_variate:
            return self.control_variate.adjust_values(self.result)
        residuals = subtract_baseline(self.result, self.is_non_negative)
        return choose_averaged_values(self.suprema, residuals)

    @functools.cached_property
    def block_draw_counts(self) -> np.ndarray:
        return self.predict_draw_counts(StoppingRule.predict_block_draw_counts)

    def predict_draw_counts(
        self, predict: Callable[[StoppingRule, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Enough draws both for the controlled values, if any, and for the suprema themselves."""
        assert self.stopping_rule is not None
        if self.control_variate is None:
            return predict(self.stopping_rule, self.suprema)
        uncontrolled_rule = self.stopping_rule._replace(rtol=UNCONTROLLED_RTOL)
        controlled = predict(self.stopping_rule, self.averaged_values)
        return np.maximum(controlled, predict(uncontrolled_rule, self.suprema))


class SampledNode(NamedTuple):
    node: DependencyNode
    kind: str
    drawn: DrawnSuprema
    tolerance: float  # the relative rounding error of each supremum


def draw_suprema(task: SamplingTask) -> Suprema:
    """The results for draws 0, 1, ... until the stopping rule is met.

    The counts at which the standard error is checked follow from the values alone, so the number
    of draws depends neither on the batch size nor on the number of devices.
    """
    evaluator, plan, rule, control_variate = task
    # A fixed count must use the draws of `rj.multipliers`. Otherwise only the distribution matters.
    if plan.kind == "gaussian" and plan.draws is None:
        expected_count = (TYPICAL_RELATIVE_DEVIATION / max(plan.rtol, 1 / MAX_DRAW_COUNT)) ** 2
        expected_count = max(expected_count, MIN_EXACT_DRAW_COUNT)
        if reduced := reduce_for_gaussians(evaluator.restriction, expected_count):
            evaluator = evaluator._replace(restriction=reduced)
    row_count = evaluator.restriction.row_count
    output_count = evaluator.restriction.function_class.multipliers_per_row

    def create_batch(first_draw: int, draw_count: int, group_width: int) -> MultiplierBatch:
        return draw_batch(
            plan.key, plan.kind, row_count, first_draw, draw_count, group_width, output_count
        )

    # A split depends on all of its rows, so it is stored. Other draws are generated tile by tile.
    is_split = plan.kind == "discrepancy"
    shape = evaluator.choose_batch_shape(bytes_per_multiplier=1 if is_split else 0)
    replicas = evaluator.devices.replicate(evaluator.restriction)
    results = []
    indices = range(rule.min_draw_count)
    with show_progress("splits" if is_split else f"{plan.kind} draws") as report:
        while True:
            results += evaluator.evaluate_range(replicas, create_batch, shape, indices, report)
            results = [concatenate_leaves(results)]
            drawn = DrawnSuprema(results[0], rule, evaluator.is_non_negative, control_variate)
            predicted = drawn.predict_draw_counts(StoppingRule.predict_draw_count)
            if predicted <= indices.stop:
                return drawn.result
            # 5% more than predicted, so that one further round is usually the last.
            target = math.ceil(1.05 * predicted / rule.min_draw_count) * rule.min_draw_count
            indices = range(indices.stop, min(target, 32 * indices.stop, rule.max_draw_count))


def sample_dependencies(
    tree: DependencyTree, evaluator: SupremumEvaluator, plan: SamplingPlan
) -> list[SampledNode]:
    """One result for each of `tree.sampled`, with the root's solver and devices."""
    results: list[SampledNode] = []
    for node, dependency in tree.sampled:
        if isinstance(node.restriction, UpperTail):
            source_index = node.children[0].sample_index
            assert source_index is not None
            results.append(results[source_index]._replace(node=node))
            continue
        options = evaluator.options._replace(absolute=not node.query.signed)
        node_evaluator = SupremumEvaluator(node.restriction, options, evaluator.devices)
        results.append(sample_node(node, node_evaluator, plan.plan_dependency(dependency)))
    return results


def sample_node(
    node: DependencyNode,
    evaluator: SupremumEvaluator,
    plan: SamplingPlan,
    draw: DrawSuprema = draw_suprema,
) -> SampledNode:
    restriction = node.restriction
    if 0 < node.profile.envelope < checks.MIN_MAGNITUDE / 100:  # float32 would round it to zero
        raise ValueError(
            f"the values of {restriction.function_class.describe()} on this sample underflow; "
            "rescale the data or raise the radius"
        )
    control_variate = None
    # The known mean squares are for independent multipliers, which those of a split are not.
    if plan.draws is None and plan.rtol < UNCONTROLLED_RTOL and plan.kind != "discrepancy":
        control_variate, sampled = build_control_variate(
            restriction, node.profile, plan.kind == "gaussian", plan.rtol
        )
        evaluator = evaluator._replace(restriction=sampled)
    if rule := plan.choose_stopping_rule(restriction.info.is_exact):
        result = draw(SamplingTask(evaluator, plan, rule, control_variate))
    else:
        output_count = restriction.function_class.multipliers_per_row
        draws = enumerate_draws(plan.kind, restriction.row_count, output_count)
        result = evaluator.evaluate_array(draws)
    is_coarse = result.coarse is not None and result.coarse.any()
    drawn = DrawnSuprema(result, rule, evaluator.is_non_negative, control_variate)
    return SampledNode(
        node, plan.kind, drawn, float(plan.coarse_tolerance) if is_coarse else TOLERANCE
    )
