"""The global random generators, which users' training code draws from. It imports no JAX."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


def seed_global_generators(seed: int) -> None:
    """Seed Python's and NumPy's generators, and PyTorch's CPU generator if it is imported."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """On exit, restore the generators that `seed_global_generators` changes."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
