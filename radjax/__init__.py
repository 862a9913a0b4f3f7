"""Rademacher and Gaussian complexity of function classes on a sample."""

from ._core.race_workaround import add_safe_flag as _add_safe_flag

# Each name loads on first use, so `radjax --help` needs no JAX.
lazy from . import bounds as bounds
lazy from . import datasets as datasets
lazy from . import extend as extend
lazy from . import losses as losses
lazy from ._certificates.certificate import Certificate as Certificate
lazy from ._certificates.certify import certify as certify
lazy from ._certificates.codes.codec import decode as decode
lazy from ._certificates.selection import Selection as Selection
lazy from ._certificates.selection import VacuousWarning as VacuousWarning
lazy from ._certificates.selection import select as select
lazy from ._classes.base import FunctionClass as FunctionClass
lazy from ._classes.finite import Finite as Finite
lazy from ._classes.kernels.ard import ARD as ARD
lazy from ._classes.kernels.ball import Kernel as Kernel
lazy from ._classes.kernels.custom_family import KernelFamily as KernelFamily
lazy from ._classes.kernels.functions import Polynomial as Polynomial
lazy from ._classes.kernels.functions import Precomputed as Precomputed
lazy from ._classes.kernels.radial import RBF as RBF
lazy from ._classes.kernels.radial import Laplacian as Laplacian
lazy from ._classes.kernels.radial import Matern as Matern
lazy from ._classes.learner import Learner as Learner
lazy from ._classes.linear import Linear as Linear
lazy from ._classes.local.localized import localize as localize
lazy from ._classes.networks.feedforward import MLP as MLP
lazy from ._classes.networks.feedforward import TwoLayer as TwoLayer
lazy from ._classes.operators import boolean as boolean
lazy from ._classes.operators import compose as compose
lazy from ._classes.operators import hull as hull
lazy from ._classes.operators import loss_class as loss_class
lazy from ._classes.operators import power_loss as power_loss
lazy from ._classes.operators import shift as shift
lazy from ._classes.operators import sign as sign
lazy from ._classes.operators import stack as stack
lazy from ._classes.operators import union as union
lazy from ._classes.parametric import Parametric as Parametric
lazy from ._classes.profile import Profile as Profile
lazy from ._classes.trees.decision_trees import Trees as Trees
lazy from ._classes.trees.stumps import Stumps as Stumps
lazy from ._core.version import __version__ as __version__
lazy from ._dependence.groups import TimeBlocks as TimeBlocks
lazy from ._estimation.column_means.public import compute_mean_intervals as compute_mean_intervals
lazy from ._estimation.column_means.result import MeanIntervals as MeanIntervals
lazy from ._estimation.critical_radius import compute_critical_radius as compute_critical_radius
lazy from ._estimation.critical_radius_result import CriticalRadius as CriticalRadius
lazy from ._estimation.direct import suprema as suprema
lazy from ._estimation.direct import upper_bound as upper_bound
lazy from ._estimation.estimate import Estimate as Estimate
lazy from ._estimation.estimators import discrepancy as discrepancy
lazy from ._estimation.estimators import gaussian as gaussian
lazy from ._estimation.estimators import rademacher as rademacher
lazy from ._estimation.split import SplitDiscrepancy as SplitDiscrepancy
lazy from ._estimation.split import compute_split_discrepancy as compute_split_discrepancy
lazy from ._estimation.vc_limits import VCLimits as VCLimits
lazy from ._estimation.vc_limits import compute_vc_dimension as compute_vc_dimension
lazy from ._estimation.vc_limits import compute_vc_entropy as compute_vc_entropy
lazy from ._models.plain_model import PlainModel as PlainModel
lazy from ._ops.devices import this_process_only as this_process_only
lazy from ._ops.random import multipliers as multipliers
lazy from ._solvers.ascent import Ascent as Ascent
lazy from ._solvers.constraints import Ball as Ball
lazy from ._solvers.constraints import LayerBalls as LayerBalls
lazy from ._sweeps.reports.page import report as report
lazy from ._sweeps.results import Sweep as Sweep
lazy from ._sweeps.results import read_sweep as read_sweep
lazy from ._sweeps.runner import sweep as sweep
lazy from ._training.logs.json_lines import read_log as read_log
lazy from ._training.logs.log import Log as Log
lazy from ._training.logs.plot import plot_log as plot_log
lazy from ._training.measures.public import compute_measures as compute_measures
lazy from ._training.monitor import Monitor as Monitor
lazy from ._training.notices import MonitorWarning as MonitorWarning
lazy from ._training.penalty import penalty as penalty

_add_safe_flag()
__all__ = [name for name in dir() if not name.startswith("_")]  # pyright: ignore[reportUnsupportedDunderAll]
