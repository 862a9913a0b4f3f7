"""Copies of PyTorch tensors as JAX arrays. This module does not import PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# JAX holds these without rounding, whether or not its x64 mode is on.
LOSSLESS_DTYPES = {"float32", "float16", "bfloat16", "int16", "int8", "uint8", "bool"}


def get_dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_on_shared_gpu(values: object) -> bool:
    """Whether `values` is a PyTorch tensor on a GPU that JAX computes on too."""
    if getattr(values, "is_cuda", False) is not True or jax.default_backend() != "gpu":
        return False
    index = values.device.index  # pyright: ignore[reportAttributeAccessIssue]
    return any(device.local_hardware_id == index for device in jax.local_devices())


def copy_tensor_to_jax(tensor: Any) -> Array:
    """Copy `tensor` to a concrete JAX array, of at least float32 if it is floating-point.

    A tensor on a GPU is copied by DLPack, with no transfer to the host. Outside JAX's x64 mode,
    64-bit entries are narrowed to 32 bits.
    """
    tensor = tensor.detach().resolve_neg()
    is_narrowed = tensor.itemsize == 8 and not jax.config.read("jax_enable_x64")
    if tensor.is_floating_point():
        tensor = tensor.float() if is_narrowed or tensor.itemsize < 4 else tensor
    elif is_narrowed:
        tensor = tensor.int()
    with jax.ensure_compile_time_eval():
        if is_on_shared_gpu(tensor):
            # The copy must finish before PyTorch can overwrite or free the shared buffer.
            return jnp.copy(jnp.from_dlpack(tensor.contiguous())).block_until_ready()
        return jax.device_put(np.array(tensor.cpu().numpy(), order="C"))


def convert_gpu_tensor(values: Any) -> Any:
    """Copy a tensor on a GPU to JAX if that rounds nothing. Return any other value unchanged."""
    if is_on_shared_gpu(values) and get_dtype_name(values) in LOSSLESS_DTYPES:
        return copy_tensor_to_jax(values)
    return values
