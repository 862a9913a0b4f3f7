"""The benchmark's cases, by name. Each has a size for a CPU, and may have another for a GPU."""

from functools import partial

from .base import Case, Size, create_fashion_size
from .certificates import CertificateCase
from .estimates import AccuracyCase, ExactCase, SmallSampleCase
from .holdout_losses import HoldoutLossCase
from .kernel_families import ARDCase
from .learners import LEARNER_CASES
from .local_complexity import LOCAL_CASES
from .measures import MEASURES_CASES
from .models import ConvolutionCase, OutputsCase
from .monitors import MonitorCase
from .searches import CompositeCase, NetworkCase
from .sparse_rows import SPARSE_CASES
from .training_losses import TrainingLossCase

ACCURACY_TARGET = 30
MONITOR_TARGET = 1 / 1.2


def create_search_sizes(target: float | None = None) -> tuple[Size, Size]:
    return create_fashion_size(2048, 32, target), create_fashion_size(16_384, 256, target)


# The CPU targets of the first four cases are for AVX2. With AVX-512 they are 3, 16, 4 and 4.5.
EXACT_CASES = {
    "l1-wide": ExactCase(
        create_fashion_size(60_000, 1024, 1.1), Size(65_536, 4096, 8192, 2), family="linear_l1"
    ),
    "l1-narrow": ExactCase(
        Size(65_536, 32, 1024, 12), Size(1_048_576, 32, 4096, 5), family="linear_l1"
    ),
    "rbf-wide": ExactCase(
        create_fashion_size(16_384, 128, 2.2),
        create_fashion_size(60_000, 256, 3),
        family="kernel_rbf",
    ),
    "rbf-narrow": ExactCase(
        Size(16_384, 32, 128, 3), Size(262_144, 32, 128, 4), family="kernel_rbf"
    ),
    "stumps": ExactCase(Size(32_768, 32, 256, 50), Size(131_072, 128, 1024, 10), family="stumps"),
}

create_two_layer_case = partial(NetworkCase, *create_search_sizes(60))
create_mlp_case = partial(NetworkCase, best_known_value=0.28041)
NETWORK_CASES = {
    "tanh-2": create_two_layer_case(best_known_value=0.06795, radius=2.0, activation="tanh"),
    "tanh-20": create_two_layer_case(best_known_value=0.28093, radius=20.0, activation="tanh"),
    "relu-2": create_two_layer_case(best_known_value=0.06258, radius=2.0),
    "mlp": create_mlp_case(*create_search_sizes(40)),
    "parametric": create_mlp_case(*create_search_sizes(5), is_parametric=True),
}

create_cnn_case = partial(
    ConvolutionCase,
    create_fashion_size(2048, 8, 3),
    create_fashion_size(16_384, 256, 3),
    ("jax", "torch"),
)
MODEL_CASES = {
    "cnn-jax": create_cnn_case(framework="jax"),
    "cnn-torch": create_cnn_case(framework="torch"),
    "l1-ten-outputs": OutputsCase(
        create_fashion_size(60_000, 128), libraries=("jax", "torch"), output_count=10
    ),
}

WIDE_SIZES = [create_fashion_size(60_000, count, ACCURACY_TARGET) for count in (1024, 8192)]
NARROW_SIZES = Size(65_536, 32, 1024, ACCURACY_TARGET), Size(1_048_576, 32, 4096, ACCURACY_TARGET)
create_gaussian_case = partial(AccuracyCase, family="linear_l1", is_gaussian=True)
ACCURACY_CASES = {
    "accurate-rbf-wide": AccuracyCase(
        create_fashion_size(16_384, 2048, ACCURACY_TARGET),
        create_fashion_size(60_000, 4096, ACCURACY_TARGET),
        family="kernel_rbf",
    ),
    "accurate-rbf-narrow": AccuracyCase(
        Size(16_384, 32, 2048, ACCURACY_TARGET),
        Size(262_144, 32, 1024, ACCURACY_TARGET),
        family="kernel_rbf",
    ),
    "accurate-l2-wide": AccuracyCase(*WIDE_SIZES, family="linear_l2"),
    "accurate-l2-narrow": AccuracyCase(*NARROW_SIZES, family="linear_l2"),
    "accurate-gaussian-wide": create_gaussian_case(*WIDE_SIZES),
    "accurate-gaussian-narrow": create_gaussian_case(*NARROW_SIZES),
    "accurate-gaussian-least": create_gaussian_case(Size(32_000, 32, 4096, ACCURACY_TARGET)),
    "accurate-gaussian-small": create_gaussian_case(Size(1600, 32, 4096)),
}

SMALL_SAMPLE_CASES = {
    name: SmallSampleCase(Size(300, 8, draw_count), family=family, libraries=(library,))
    for name, family, library, draw_count in (
        ("small-l1", "linear_l1", "numpy", 1000),
        ("small-rbf", "kernel_rbf", "sklearn", 1000),
        ("small-stumps", "stumps", "numpy", 1000),
        ("small-trees", "trees", "sklearn", 256),
        ("small-tanh", "two_layer", "torch", 32),
    )
}

COMPOSITE_CASES = {
    "union-of-sum": CompositeCase(
        Size(16_384, 32, 256), Size(65_536, 32, 1024), family="union_of_sum"
    ),
    "gammas-wide": CompositeCase(
        create_fashion_size(4096, 128), create_fashion_size(32_768, 256), family="gamma_interval"
    ),
    "gammas-narrow": CompositeCase(
        Size(4096, 32, 128), Size(32_768, 32, 256), family="gamma_interval"
    ),
    "ramp-loss": CompositeCase(*create_search_sizes(2), family="ramp_loss"),
    "halfspaces": CompositeCase(*create_search_sizes(1), family="halfspaces"),
    "conjunctions": CompositeCase(
        Size(4096, 32, 32, 3), Size(16_384, 32, 256, 3), family="conjunctions"
    ),
    "trees": CompositeCase(Size(8192, 32, 64), Size(65_536, 32, 256), family="trees"),
}

create_certificate_case = partial(CertificateCase, create_fashion_size(60_000, 0))
CERTIFICATE_CASES = {
    **{
        f"certify-{name}": create_certificate_case(model_name=name)
        for name in ("linear", "mlp", "svc")
    },
    **{
        f"certify-{name}": create_certificate_case(model_name=name, libraries=("sklearn",))
        for name in ("tree", "boosting", "forest")
    },
    "certify-holdout-loss": HoldoutLossCase(create_fashion_size(60_000, 0), libraries=("sklearn",)),
    **{
        f"certify-regressor-{name}": TrainingLossCase(
            create_fashion_size(60_000, 0), model_name=name, libraries=("sklearn",)
        )
        for name in ("ridge", "mlp", "boosting")
    },
    "certify-small": CertificateCase(create_fashion_size(300, 0), model_name="linear"),
    **{
        f"compress-{name}": create_certificate_case(model_name=name, compress=True, libraries=())
        for name in ("linear", "mlp", "tree")
    },
}

MONITOR_SIZE = Size(10_000, 784, 0)
MONITOR_SIZE_WITH_TARGET = MONITOR_SIZE._replace(target_speedup=MONITOR_TARGET)
MONITOR_CASES = {
    "monitor": MonitorCase(MONITOR_SIZE_WITH_TARGET),
    "monitor-nnx": MonitorCase(MONITOR_SIZE_WITH_TARGET, framework="nnx"),
    "monitor-torch": MonitorCase(MONITOR_SIZE_WITH_TARGET, framework="torch"),
    "monitor-called": MonitorCase(MONITOR_SIZE, loop="called"),
    "monitor-watched": MonitorCase(MONITOR_SIZE, loop="watched"),
    "monitor-logged": MonitorCase(MONITOR_SIZE, loop="logged"),
    "monitor-spectral": MonitorCase(MONITOR_SIZE, spectral=True),
    "monitor-estimate": MonitorCase(MONITOR_SIZE._replace(target_speedup=1 / 30), estimate=True),
    "monitor-large": MonitorCase(Size(60_000, 784, 0)),
    "monitor-small": MonitorCase(Size(300, 784, 0)),
    "monitor-deep": MonitorCase(Size(7001, 784, 0), widths=(100,) * 6),
    "monitor-linear": MonitorCase(MONITOR_SIZE, widths=()),
}

CASES: dict[str, Case] = {
    **EXACT_CASES,
    **NETWORK_CASES,
    "parametric-7-steps": create_mlp_case(*create_search_sizes(5), is_parametric=True, max_steps=7),
    **MODEL_CASES,
    **{
        name: ARDCase(Size(2048, 16, 8, 5), Size(2048, 16, 256, 5), baseline_steps=step_count)
        for name, step_count in (("ard", 200), ("ard-short-baseline", 50))
    },
    **ACCURACY_CASES,
    **SMALL_SAMPLE_CASES,
    **COMPOSITE_CASES,
    **LEARNER_CASES,
    **LOCAL_CASES,
    **CERTIFICATE_CASES,
    **MONITOR_CASES,
    **MEASURES_CASES,
    **SPARSE_CASES,
}


def get_baseline_name(name: str) -> str:
    """Cases that solve the same problem through different interfaces share one baseline."""
    return {"parametric": "mlp", "cnn": "cnn-jax"}.get(name.partition("-")[0], name)
