"""The XLA flag that disables a faulty CPU fusion of jaxlib 0.12.2. This module imports no JAX.

That release fuses matrix products with a following reduction into one kernel whose threads race,
so the result is finite and wrong. XLA reads XLA_FLAGS once, when its backend starts.
"""

import os

import jaxlib.version

FUSION_OPTION = "xla_cpu_experimental_ynn_fusion_type"
SAFE_FLAG = f"--{FUSION_OPTION}=-reduce"
# The fusions that SAFE_FLAG leaves enabled, in the syntax of jit's `compiler_options`.
SAFE_FUSIONS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
# A later release counts as affected until the regression test has passed on it without the flag.
IS_AFFECTED = tuple(map(int, jaxlib.version.__version__.split(".")[:3])) >= (0, 12, 2)


def add_safe_flag() -> None:
    """Append SAFE_FLAG to XLA_FLAGS, unless the user set that option or named a file of flags."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    is_file_path = bool(flags) and not flags.startswith("--")
    if IS_AFFECTED and FUSION_OPTION not in flags and not is_file_path:
        os.environ["XLA_FLAGS"] = f"{flags} {SAFE_FLAG}".lstrip()
