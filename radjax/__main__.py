"""The entry point of the `radjax` command and of `python -m radjax`."""

import gc
import sys

lazy from ._cli.app import app

# Allocations between garbage collections. Importing JAX creates many objects and little garbage.
GC_THRESHOLD = 200_000


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    try:
        app(prog_name="radjax")
    finally:
        # The interpreter then exits without traversing every object. Triton, which PyTorch imports,
        # would report its frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    main()
