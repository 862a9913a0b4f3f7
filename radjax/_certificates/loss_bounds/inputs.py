"""The model, loss and sample statistics that a theorem about a loss receives."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from ..._core.tables import Table, compute_squared_norms, is_scipy_sparse
from ..._core.threads import map_on_cores
from ..._dependence.units import Units
from ..._losses.base import AbstractLoss
from ..._losses.regression import RegressionLoss
from ..._models.kernel_machine import KernelMachine
from ..._models.representation import ModelRepresentation, compute_chunk_size, iterate_row_slices
from ..._models.stationary_kernels import PROFILES, RATIONAL_QUADRATIC, StationaryKernelMachine
from ..codes.codec import WORD_BITS
from ..theorems.hilbert import round_kernel
from ..theorems.input_norms import compute_row_norms
from ..theorems.priors import count_natural_bits

# A search only ranks the choices of a theorem, on this many rows. All rows evaluate the best one.
MAX_SEARCH_ROWS, MIN_SEARCH_ROWS = 2048, 128
MAX_SEARCH_ENTRIES = 2**17
LINEAR_KERNEL_BITS = 1


def get_range_length(loss: AbstractLoss) -> float:
    """Return M, the length of the range of the loss, or 1 for a constant loss."""
    low, high = loss.value_range
    return (high - low) or 1.0


def get_lipschitz(loss: AbstractLoss, output_count: int) -> float | None:
    """Return a positive and concrete Lipschitz constant, if the loss has one."""
    with jax.ensure_compile_time_eval():
        constant = loss.get_lipschitz(output_count)
        return None if constant is None else float(constant) or 1.0


def get_output_center(loss: AbstractLoss) -> float:
    """Return the value from which intercepts are measured. It does not depend on the rows."""
    return float(loss.target_range.mean()) if isinstance(loss, RegressionLoss) else 0.0


def count_output_bits(model: ModelRepresentation) -> float:
    """Return the code length of the number of outputs, and of whether they are one-vs-one."""
    return float(count_natural_bits(model.output_count - 1)) + (model.output_count > 1)


class RoundedKernel(NamedTuple):
    """A kernel with a prior weight, whose Hilbert space contains a kernel machine.

    Attributes:
        norm: An upper bound on the norm of all the machine's outputs together in that space.
        diagonal: The kernel's value at each training row with itself.
        bits: Its code length. The linear kernel has the prior weight 1/2, Gaussian kernels 1/4,
            polynomial kernels 1/8, and all other stationary ones 1/8.
    """

    norm: float
    diagonal: np.ndarray
    bits: float

    @classmethod
    def from_machine(cls, model: KernelMachine, x: Table) -> RoundedKernel:
        rounded, norm, bits = round_kernel(model)
        if isinstance(model, StationaryKernelMachine):
            bits += 3 + math.log2(len(PROFILES)) + WORD_BITS * (model.profile == RATIONAL_QUADRATIC)
        else:
            bits += 3 if model.degree else 2
        return cls(norm, rounded.compute_diagonal(x), float(bits))


class CenteredRows(NamedTuple):
    """Each row's squared norm after `center` is subtracted, and the mean of those differences."""

    center: np.ndarray
    squared_norms: np.ndarray
    mean_offset: np.ndarray

    @classmethod
    def from_rows(
        cls, x: Table, center: np.ndarray, units: Units, scales: np.ndarray | None = None
    ) -> CenteredRows:
        """Measure `(x - center) * scales` in one pass. Sparse rows need the center 0."""
        if is_scipy_sparse(x):
            return cls(center, np.square(compute_row_norms(x)), np.zeros(len(center)))
        weights = np.full(len(x), 1 / len(x)) if units.weights is None else units.weights
        squared_norms = np.empty(len(x))

        def measure_chunk(rows: slice) -> np.ndarray:
            offsets = x[rows].astype(np.float64)
            offsets -= center
            if scales is not None:
                offsets *= scales
            squared_norms[rows] = compute_squared_norms(offsets)
            return weights[rows] @ offsets

        slices = iterate_row_slices(len(x), compute_chunk_size(x.shape[1]))
        return cls(center, squared_norms, np.sum(map_on_cores(measure_chunk, slices), 0))


@dataclasses.dataclass(eq=False)
class LossInputs:
    """A model on the training rows that `units` uses. Statistics are computed on demand.

    With groups, every theorem is applied to the groups' mean losses, as in `CertificationInputs`.

    Attributes:
        representation: The model.
        loss: The loss, which is fixed before the rows are seen.
        units: The independent units among the rows.
        x: The rows.
        labels: Their labels, encoded for `loss`.
        scores: The outputs of `representation`, of shape (row count, output count).
        own_losses: Each row's loss for the model's own prediction.
        row_losses: The larger of that and of the loss for `scores`. Only rounding separates them.
    """

    representation: ModelRepresentation
    loss: AbstractLoss
    units: Units
    x: Table
    labels: np.ndarray
    scores: np.ndarray
    own_losses: np.ndarray
    row_losses: np.ndarray

    @property
    def training_loss(self) -> float:
        return float(self.units.compute_mean(self.own_losses))

    def choose_search_rows(self, width: int) -> slice:
        """Return evenly spaced rows, for a search that computes `width` entries for each."""
        count = min(max(MAX_SEARCH_ENTRIES // width, MIN_SEARCH_ROWS), MAX_SEARCH_ROWS)
        return slice(None, None, math.ceil(len(self.scores) / count))

    @functools.cached_property
    def kernel(self) -> RoundedKernel:
        assert isinstance(self.representation, KernelMachine)
        return RoundedKernel.from_machine(self.representation, self.x)

    @functools.cached_property
    def centered_rows(self) -> CenteredRows:
        """The rows around a point near their mean. No bound depends on how near it is."""
        if is_scipy_sparse(self.x):
            center = np.zeros(self.x.shape[1])
        else:
            center = self.x[self.choose_search_rows(self.x.shape[1] // 4 + 1)].mean(0, np.float64)
        return CenteredRows.from_rows(self.x, center, self.units)
