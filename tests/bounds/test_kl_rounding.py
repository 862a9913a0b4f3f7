"""The inverse of the kl divergence against decimal arithmetic, to the last digit."""

import decimal

import numpy as np
import pytest

from radjax.bounds._tails import compute_kl_upper_limit


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kl_limit_is_not_rounded_down_where_pinsker_inequality_is_tight(dtype):
    budgets = np.geomspace(1e-16, 1e-8, 50).astype(dtype)
    limits = compute_kl_upper_limit(0.5, budgets)
    with decimal.localcontext(prec=90):
        for budget, limit in zip(budgets.tolist(), limits.tolist(), strict=True):
            q = decimal.Decimal(limit)
            assert -(4 * q * (1 - q)).ln() / 2 >= decimal.Decimal(budget)  # kl(1/2 || q)
