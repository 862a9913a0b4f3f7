import jax
import pytest


@pytest.fixture(autouse=True)
def enable_strict_promotion():
    """Every contract must hold for a caller who forbids implicit rank and dtype promotion."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield
