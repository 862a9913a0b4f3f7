"""The structure of each hot program, compiled for an H100 at the benchmark's GPU sizes."""

import sys

import pytest

from experiments.h100_programs import build_program
from tests.support.marks import mark_slow

pytestmark = [
    pytest.mark.xla_optimized,
    pytest.mark.skipif(sys.platform != "linux", reason="JAX's CUDA plugin exists only for Linux"),
]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("name", "call_name", "matmuls", "max_megabytes"),
    [
        ("l1-wide", "_add_products", {"s8"}, 1000),
        mark_slow("l1-narrow", "_add_products", {"s8"}, 1000),
        mark_slow("rbf-wide", "_add_block_forms", {"f16"}, 500),
        ("rbf-narrow", "_add_block_forms", {"f16"}, 2000),
        ("stumps", "_maximize_over_features", set(), 1000),
    ],
)
def test_exact_pass_has_static_loops_and_low_precision_products(
    name, call_name, matmuls, max_megabytes
):
    summary = build_program(name).extract_call(call_name).summarize()
    assert (summary["dynamic_loops"], summary["conditionals"]) == (0, 0)
    assert set(summary["matmuls"]) == matmuls
    assert summary["temporary_megabytes"] < max_megabytes


@pytest.mark.parametrize(
    "name", [mark_slow("l1-wide"), mark_slow("l1-narrow"), mark_slow("rbf-narrow"), "stumps"]
)
def test_batch_with_fallbacks_has_no_dynamic_loop(name):
    summary = build_program(name).summarize()
    assert summary["dynamic_loops"] == 0
    assert summary["temporary_megabytes"] < 5000


@pytest.mark.parametrize(
    "name", ["tanh-2", mark_slow("relu-2"), mark_slow("mlp"), mark_slow("parametric")]
)
def test_search_round_has_no_dynamic_loop_or_conditional_and_multiplies_in_bfloat16(name):
    program = build_program(name).extract_call("run_round")
    summary = program.summarize()
    assert (summary["dynamic_loops"], summary["conditionals"]) == (0, 0)
    assert summary["temporary_megabytes"] < 1000
    if name == "parametric":
        assert "f32-highest" not in summary["matmuls"]
        assert summary["matmuls"]["bf16"] >= 1
    else:
        # The forward and the backward product with the sample.
        assert summary["matmuls"]["bf16"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_kernels"), [("tanh-2", 90), ("relu-2", 90), ("mlp", 140)])
def test_whole_search_has_one_dynamic_loop_and_few_kernels(name, max_kernels):
    summary = build_program(name).summarize()
    assert (summary["dynamic_loops"], summary["dynamic_loop_depth"]) == (1, 1)
    assert summary["kernels"] <= max_kernels
    assert summary["temporary_megabytes"] < 1000
