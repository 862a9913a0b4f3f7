"""The fused RBF quadratic form, in the Mosaic GPU interpreter and compiled for an H100."""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams, force_gpu_interpret_mode
from scipy.spatial.distance import cdist

from experiments.fused_quadratic_form import __main__ as command
from experiments.fused_quadratic_form.kernel import BlockConfig, compute_fused_quadratic_form
from experiments.fused_quadratic_form.reference import (
    compute_tiled_quadratic_form,
    generate_operands,
)
from experiments.h100_compiler import compile_for_h100, summarize_executable


def compute_float64_form(features, squared_norms, signs, offset):
    features, signs = features.astype(np.float64), signs.astype(np.float64)
    entries = np.exp(-cdist(features, features, "sqeuclidean")) - offset
    return (signs * (entries @ signs)).sum(0)


@jax.jit
def compute_dense_form(features, squared_norms, signs, offset):
    features, signs = features.astype(jnp.float32), signs.astype(jnp.float32)
    multiply = functools.partial(jnp.matmul, precision="highest")
    exponents = 2 * multiply(features, features.T) - squared_norms[:, None] - squared_norms[None, :]
    entries = (jnp.exp(exponents) - offset).astype(jnp.float16).astype(jnp.float32)
    return (signs * multiply(entries, signs)).sum(0)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).mean())


@pytest.mark.further_cases_slow
@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="the interpreter needs JAX 0.12")
@pytest.mark.parametrize(
    ("shape", "config"),
    [
        # Two splits, a thread block below the diagonal, and more steps than stages.
        ((512, 32, 128), BlockConfig(2, 128, max_stage_count=2, min_split_columns=384)),
        # Padded rows, features and draws, and several steps on the diagonal.
        ((300, 100, 200), BlockConfig(3, 64, max_stage_count=2)),
        # The default config, with fewer steps than stages.
        ((100, 3, 256), None),
    ],
)
def test_interpreted_kernel_matches_xla_and_float64_without_races(shape, config):
    _, _, signs, _ = operands = generate_operands(*shape)
    signs[-5:] = 0  # the caller's padding rows
    parameters = InterpretGPUParams(detect_races=True, uninitialized_memory="nan")
    with force_gpu_interpret_mode(parameters):
        actual = np.asarray(compute_fused_quadratic_form(*operands, config=config))
    assert not gpu_callbacks.get_races().races_found
    assert (actual.dtype, actual.shape) == (np.float32, shape[2:])
    assert_close(actual, compute_dense_form(*operands), 2e-5)
    assert_close(actual, compute_float64_form(*operands), 5e-4)


def test_tiled_reference_matches_xla_and_float64():
    operands = generate_operands(300, 32, 16)
    actual = compute_tiled_quadratic_form(*operands, tile_rows=128)
    assert_close(actual, compute_dense_form(*operands), 2e-5)
    assert_close(actual, compute_float64_form(*operands), 5e-4)


@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda13_plugin"), reason="needs CUDA's plugin")
@pytest.mark.parametrize(("feature_count", "draw_count"), [(32, 128), (128, 256)])
def test_kernel_compiles_for_h100_without_gram_tiles_in_memory(feature_count, draw_count):
    row_count = 262_144
    compiled = compile_for_h100(
        compute_fused_quadratic_form,
        jax.ShapeDtypeStruct((row_count, feature_count), jnp.float16),
        jax.ShapeDtypeStruct((row_count,), jnp.float32),
        jax.ShapeDtypeStruct((row_count, draw_count), jnp.float16),
        jax.ShapeDtypeStruct((), jnp.float32),
    )
    summary = summarize_executable(compiled)
    assert compiled.as_text().count('custom_call_target="mosaic_gpu') == 1
    assert (summary["matmuls"], summary["dynamic_loops"], summary["static_loops"]) == ({}, 0, 0)
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * row_count * draw_count  # the signs


@pytest.mark.parametrize(
    ("shape", "config", "message"),
    [
        ((8, 257, 8), None, "at most 256 features"),
        ((8, 8, 257), None, "257 draws"),
        ((8, 256, 256), BlockConfig(2, 128), "exceeds shared memory"),
    ],
)
def test_unsupported_shape_is_rejected(shape, config, message):
    with pytest.raises(ValueError, match=message):
        compute_fused_quadratic_form(*generate_operands(*shape), config=config)


def test_mismatched_operands_are_rejected():
    features, squared_norms, signs, offset = generate_operands(8, 4, 2)
    with pytest.raises(ValueError, match="features must be a non-empty float16 array"):
        compute_fused_quadratic_form(features.astype(np.float32), squared_norms, signs, offset)
    with pytest.raises(ValueError, match="signs has 7 rows, but features has 8"):
        compute_fused_quadratic_form(features, squared_norms, signs[1:], offset)


def test_block_columns_must_divide_block_rows():
    with pytest.raises(ValueError, match="divide block_rows=192"):
        BlockConfig(warpgroup_count=3, block_columns=128)


def test_command_reports_each_variant_after_one_raises(monkeypatch, capsys):
    def run_variant(*operands, config):
        if config.max_split_count == 1:
            raise RuntimeError("launch failed")
        return compute_dense_form(*operands) * (1.01 if config.max_split_count == 2 else 1)

    monkeypatch.setattr(command, "compute_fused_quadratic_form", run_variant)
    configs = tuple(BlockConfig(max_split_count=split_count) for split_count in (1, 2, 3))
    assert not command.run_case(command.Case((100, 8, 4), configs))
    statuses = [line[:-2].split(" | ")[-1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert statuses == ["ERROR RuntimeError: launch failed", "FAILED: inaccurate", "ok"]


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_command_requires_a_gpu(capsys):
    assert command.main([]) == 2
    assert "no GPU" in capsys.readouterr().err
