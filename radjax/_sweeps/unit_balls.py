"""One set of draws for all the radii of a ball, whose suprema are proportional to the radius."""

import functools
from collections.abc import Hashable

import jax
import numpy as np

from .._classes.capabilities import SupportsRadiusSplit
from .._classes.suprema import Suprema
from .._core.arrays import hash_arrays
from .._estimation.sampling import DrawSuprema, SamplingTask, draw_suprema

MAX_CACHED_DRAW_COUNT = 2**23

CachedDraws = dict[Hashable, Suprema]


class UnitBallCache:
    """The draws for unit balls on the most recent sample."""

    def __init__(self) -> None:
        self._entry: tuple[Hashable, CachedDraws] = None, {}  # one value, since threads share it

    def bind_sample(self, sample_id: Hashable) -> DrawSuprema:
        """A `draw_root` for estimates on the rows and groups that `sample_id` identifies."""
        cached_id, cached = self._entry
        draw_count = sum(len(result.value) for result in list(cached.values()))
        if sample_id != cached_id or draw_count > MAX_CACHED_DRAW_COUNT:
            cached = {}
            self._entry = sample_id, cached
        return functools.partial(_rescale_unit_draws, cached)


def _rescale_unit_draws(cached: CachedDraws, task: SamplingTask) -> Suprema:
    evaluator, plan, rule, control_variate = task
    restriction = evaluator.restriction
    split = restriction.split_radius() if isinstance(restriction, SupportsRadiusSplit) else None
    if split is None:
        return draw_suprema(task)
    unit_ball, radius = split
    leaves, structure = jax.tree.flatten(unit_ball.function_class)
    # At its threshold, the use of a cosine term depends on how the radius rounds.
    has_projection = bool(control_variate and control_variate.cosine)
    key = structure, hash_arrays(plan.key, *leaves), plan[1:], has_projection
    if key not in cached:
        if control_variate:
            roots = tuple(root / radius for root in control_variate.root_mean_squares)
            control_variate = control_variate._replace(root_mean_squares=roots)
        unit_evaluator = evaluator._replace(restriction=unit_ball)
        cached[key] = draw_suprema(SamplingTask(unit_evaluator, plan, rule, control_variate))
    values = np.asarray(cached[key].value) * radius
    return cached[key]._replace(value=values) if np.isfinite(values).all() else draw_suprema(task)
