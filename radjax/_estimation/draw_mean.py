"""The mean of an estimate's suprema, for the risk bound with no Monte Carlo correction."""

import numpy as np

from .._core.types import AnyArray
from .._ops.program import isolate_settings
from .._ops.random import draw_batch
from .._ops.tiling import floor_power_of_two, round_up_to_bucket, view_on_host
from ..bounds._complexity import DrawMean
from .details import EstimateDetails

MAX_TILE_ENTRIES, MAX_TILE_WIDTH = 2**22, 256


def average_draws(
    kind: str,
    row_count: int,
    is_exact: bool,
    suprema: np.ndarray,
    scale: float,
    details: EstimateDetails,
    center: float,
) -> DrawMean | None:
    """Bound the mean signed supremum of the class minus `center` from above, on the same draws.

    Subtracting a constant lowers each signed supremum by that constant times the sum of the
    multipliers. `scale` converts `suprema` to the 2/n scale. The result is None if every draw was
    enumerated, since the estimate's upper bound then has no Monte Carlo correction either.
    """
    if not is_exact:
        raise ValueError(
            f"from_draws=True needs exact suprema, but those of {details.description} are not "
            f"({details.method}), and may be too small; omit from_draws to use the upper bound"
        )
    if details.stopping_rule is None:
        return None
    if not details.stopping_rule.is_fixed:
        raise ValueError(
            "from_draws=True needs a number of draws that is fixed beforehand, but the estimate "
            "had draws=None; pass a count, such as draws=1, or omit from_draws"
        )
    mean = scale * (float(suprema.mean()) + details.rounding_error)
    if center:
        mean -= 2 * center * _average_multipliers(details.key, kind, row_count, len(suprema))
    return DrawMean(mean, len(suprema), kind == "gaussian")


@isolate_settings()
def _average_multipliers(key: AnyArray, kind: str, row_count: int, draw_count: int) -> float:
    """The mean of `rj.multipliers(key, draw_count, row_count, kind)`, one tile at a time."""
    padded_row_count = round_up_to_bucket(row_count)
    width = floor_power_of_two(MAX_TILE_ENTRIES / padded_row_count, 1, MAX_TILE_WIDTH)
    total = 0.0
    for group in draw_batch(key, kind, row_count, 0, draw_count, width).groups:
        tile = group.get_tile(np.int32(0), padded_row_count)
        values = np.asarray(tile._replace(values=view_on_host(tile.values)).unpack(np.float32))
        total += float(values[:row_count, : group.draw_count].sum(dtype=np.float64))
    return total / (row_count * draw_count)
