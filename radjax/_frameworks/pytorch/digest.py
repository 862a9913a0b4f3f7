"""A hash of all that determines a module's function of its weights, valid within one process."""

import hashlib
import io
import pickle
import types

import torch

from ..._core.arrays import detach_tensor, hash_arrays


class _ArchitecturePickler(pickle.Pickler):
    """Writes code by identity, weights by name, and any other tensor by value."""

    def __init__(self, file: io.BytesIO, weights: dict[str, torch.nn.Parameter]) -> None:
        super().__init__(file)
        self.weight_names = {id(weight): name for name, weight in weights.items()}

    def persistent_id(self, obj: object) -> int | str | None:
        if isinstance(obj, type | types.FunctionType):
            return id(obj)
        if isinstance(obj, torch.Tensor):
            content = self.weight_names.get(id(obj)) or hash_arrays(detach_tensor(obj).numpy())
            return f"{obj.shape} {obj.dtype} {obj.device} {content}"
        return None


def compute_digest(value: object, weights: dict[str, torch.nn.Parameter]) -> bytes | None:
    """Hash `value` without the entries of `weights`. Return None if it cannot be pickled."""
    file = io.BytesIO()
    try:
        _ArchitecturePickler(file, weights).dump(value)
    except Exception:  # a user's `__reduce__` may raise anything
        return None
    return hashlib.sha256(file.getvalue()).digest()
