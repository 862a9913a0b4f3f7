"""Calls with fixed keys, whose results are recorded in tests/data/reference-values.json.

`python -m tests.support.reference_cases [PREFIX ...]` prints each value that differs from the
record in any digit. With `--update` it rewrites the record, for a change that is intended.
"""

import argparse
import functools
import json
import math
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
lazy import torch
lazy from sklearn import ensemble, linear_model, svm, tree

import radjax as rj

RECORD_PATH = Path(__file__).parent.parent / "data" / "reference-values.json"


@functools.cache
def create_sample(row_count=160, class_count=2):
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=row_count)
    means = 2 * np.eye(4)[:class_count] - 0.5
    return means[labels] + 0.5 * rng.normal(size=(row_count, 4)), labels


def compute_ramp_loss(prediction, label):
    return jnp.clip(1 - prediction * label, 0, 1)


class ConvexCombinations(rj.FunctionClass):
    exact = True

    def signed_suprema(self, x, multipliers):
        return jnp.matmul(multipliers, x, precision="highest").max(1)

    def profile(self, x, question, parts):
        return rj.Profile(width=jnp.linalg.norm(x, axis=0).max())


def create_mlp(output_count, depth=1, activation=jax.nn.relu):
    return eqx.nn.MLP(4, output_count, 6, depth, activation, key=jax.random.key(0))


# Each takes the sample and its labels in {-1, 1}.
EXACT_CLASSES = {
    "finite": lambda x, y: rj.Finite(np.tanh(x) + 3),
    "l1": lambda x, y: rj.Linear(2.0, norm=1),
    "l2-bias": lambda x, y: rj.Linear(0.5, bias=1.0),
    "rbf": lambda x, y: rj.Kernel(rj.RBF(0.3), 2.0),
    "polynomial": lambda x, y: rj.Kernel(rj.Polynomial(2)),
    "kernel-list": lambda x, y: rj.Kernel([rj.RBF(0.3), rj.Laplacian(1.0)]),
    "stumps": lambda x, y: rj.Stumps(),
    "stump-trees": lambda x, y: rj.Trees(1),
    "sum": lambda x, y: rj.Linear(0.2) + 0.1 * rj.Stumps(),
    "union": lambda x, y: rj.hull(rj.union(rj.Linear(), rj.shift(rj.Stumps(), 0.5))),
    "stack": lambda x, y: rj.stack(*[rj.Linear(0.2)] * 3),
    "subclass": lambda x, y: ConvexCombinations(),
}
SEARCHED_CLASSES = {
    "gamma-interval": lambda x, y: rj.Kernel(rj.RBF((0.1, 1.0))),
    "trees": lambda x, y: rj.Trees(2),
    "two-layer": lambda x, y: rj.TwoLayer(),
    "mlp": lambda x, y: rj.MLP((4, 4)),
    "parametric": lambda x, y: rj.Parametric(create_mlp("scalar"), rj.LayerBalls(1.0)),
    "ramp": lambda x, y: rj.loss_class(compute_ramp_loss, rj.Linear(0.5), y, lipschitz=1),
    "tanh": lambda x, y: rj.compose(jnp.tanh, rj.Kernel(rj.RBF(0.3)), lipschitz=1),
    "halfspaces": lambda x, y: rj.sign(rj.Linear()),
    "conjunction": lambda x, y: rj.boolean(jnp.minimum, rj.Stumps(), rj.Stumps()),
    "power-loss": lambda x, y: rj.power_loss(rj.Stumps(), y, 2),
    "tanh-subclass": lambda x, y: rj.compose(jnp.tanh, ConvexCombinations(), lipschitz=1),
}


def summarize_estimate(estimate):
    names = ("value", "stderr", "lower", "upper", "draws", "exact", "closed_form")
    return {name: getattr(estimate, name) for name in names}


def compute_exact_estimates(create_class):
    results = {}
    for row_count in (12, 160, 700):
        x, labels = create_sample(row_count)
        cls = create_class(x, 2 * labels - 1)
        estimates = {"default": rj.rademacher(cls, x, key=1, rtol=0.03)}
        if row_count == 12 and cls.output_count == 1:
            estimates["all"] = rj.rademacher(cls, x, key=1, draws="all")
        if row_count == 160:
            estimates |= {
                "mohri": rj.rademacher(cls, x, key=1, draws=40, convention="mohri"),
                "accurate": rj.gaussian(cls, x, key=1, rtol=0.009),
                "discrepancy": rj.discrepancy(cls, x, key=1, draws=40),
                "groups": rj.rademacher(cls, x, key=1, draws=40, groups=np.arange(160) // 3),
            }
        for name, estimate in estimates.items():
            results[f"{row_count} {name}"] = summarize_estimate(estimate)
        results[f"{row_count} upper_bound"] = float(rj.upper_bound(cls, x))
    return results


def compute_searched_estimates(create_class):
    x, labels = create_sample(64)
    cls = create_class(x, 2 * labels - 1)
    estimate = rj.rademacher(cls, x, key=1, draws=8, rtol=0.05)
    signed_bound = float(rj.upper_bound(cls, x, convention="mohri"))
    return summarize_estimate(estimate) | {"signed upper_bound": signed_bound}


def create_torch_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))


def fit_network(x, labels, class_count, depth=1, activation=jax.nn.relu):
    """The last layer is a ridge fit, so the network has margins without a training loop."""
    model = create_mlp(class_count, depth, activation)
    hidden = x
    for layer in model.layers[:-1]:
        hidden = np.asarray(activation(hidden @ layer.weight.T + layer.bias), np.float64)
    ridge = linear_model.Ridge(1.0).fit(hidden, np.eye(class_count)[labels])
    weights = jnp.asarray(ridge.coef_, jnp.float32), jnp.asarray(ridge.intercept_, jnp.float32)
    return eqx.tree_at(lambda mlp: (mlp.layers[-1].weight, mlp.layers[-1].bias), model, weights)


# Each is (class_count, a function of the rows and labels).
MODELS = {
    "logistic": (2, lambda x, y: linear_model.LogisticRegression().fit(x, y)),
    "softmax": (3, lambda x, y: linear_model.LogisticRegression().fit(x, y)),
    "svc": (2, lambda x, y: svm.SVC(gamma=0.3).fit(x, y)),
    "one-vs-one": (3, lambda x, y: svm.SVC(gamma=0.3).fit(x, y)),
    "tree": (3, lambda x, y: tree.DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, y)),
    "adaboost": (2, lambda x, y: ensemble.AdaBoostClassifier(n_estimators=9).fit(x, y)),
    "forest": (2, lambda x, y: ensemble.RandomForestClassifier(5, random_state=0).fit(x, y)),
    "relu": (2, lambda x, y: fit_network(x, y, 2)),
    "deep-relu": (3, lambda x, y: fit_network(x, y, 3, depth=2)),
    "tanh": (2, lambda x, y: fit_network(x, y, 2, activation=jnp.tanh)),
    "sigmoid": (2, lambda x, y: fit_network(x, y, 2, depth=2, activation=jax.nn.sigmoid)),
    "torch": (3, lambda x, y: create_torch_network()),
}


def summarize_certificate(certificate):
    return {
        "bound": certificate.bound,
        "theorems": certificate.candidates,
        "terms": certificate.terms,
    }


def compute_certificates(class_count, fit_model):
    x, labels = create_sample(1500, class_count)
    training, holdout = (x[:1200], labels[:1200]), (x[1200:], labels[1200:])
    model = fit_model(*training)
    options = {
        "default": {},
        "holdout": {"holdout": holdout},
        "groups": {"groups": np.arange(1200) // 2},
        "compress": {"compress": True},
    }
    return {
        name: summarize_certificate(rj.certify(model, *training, **keywords))
        for name, keywords in options.items()
    }


def compute_monitor_metrics(class_count, fit_model, estimate=False):
    x, labels = create_sample(1200, class_count)
    model = fit_model(x, labels)
    metrics = rj.Monitor(x, labels, estimate=estimate)(model)
    values = {name: float(value) for name, value in metrics.items()}
    return (
        values
        if isinstance(model, torch.nn.Module)
        else values | {"penalty": float(rj.penalty(model, x))}
    )


CASES = {
    **{
        f"exact/{name}": functools.partial(compute_exact_estimates, create_class)
        for name, create_class in EXACT_CLASSES.items()
    },
    **{
        f"searched/{name}": functools.partial(compute_searched_estimates, create_class)
        for name, create_class in SEARCHED_CLASSES.items()
    },
    **{
        f"certificate/{name}": functools.partial(compute_certificates, *model)
        for name, model in MODELS.items()
    },
    **{
        f"monitor/{name}": functools.partial(compute_monitor_metrics, *MODELS[name])
        for name in ("relu", "deep-relu", "tanh", "sigmoid", "torch")
    },
    "monitor/linear": lambda: compute_monitor_metrics(3, lambda x, y: fit_network(x, y, 3, 0)),
    "monitor/estimate": lambda: compute_monitor_metrics(*MODELS["relu"], estimate=True),
}


def flatten_values(values, prefix=""):
    """A nested dict as a flat one of floats, with None as NaN."""
    if not isinstance(values, dict):
        return {prefix: math.nan if values is None else float(values)}
    return {
        name: value
        for key, child in values.items()
        for name, value in flatten_values(child, f"{prefix}/{key}".lstrip("/")).items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    record = json.loads(RECORD_PATH.read_text())
    for case in [case for case in CASES if case.startswith(tuple(arguments.prefixes))]:
        expected, actual = record.get(case, {}), flatten_values(CASES[case]())
        changed = [
            name for name in expected | actual if repr(expected.get(name)) != repr(actual.get(name))
        ]
        print(f"{case}: {len(changed)} of {len(actual)} values differ", flush=True)
        for name in changed if expected else ():
            print(f"  {name}: {expected.get(name)} -> {actual.get(name)}")
        record[case] = actual
    if arguments.update:
        RECORD_PATH.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
