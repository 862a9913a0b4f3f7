"""Direct implementations for small samples.

Each takes (draws, n) signs, and returns suprema scaled by 2/n.
"""

import numpy as np


def compute_linear_l1(x, signs):
    return 2 / len(x) * np.abs(signs @ x).max(1)


def compute_kernel_rbf(x, signs):
    from sklearn.metrics.pairwise import rbf_kernel

    return 2 / len(x) * np.sqrt((signs @ rbf_kernel(x, gamma=1 / x.shape[1]) * signs).sum(1))


def compute_stumps(x, signs):
    """For features with no ties."""
    prefix_sums = np.cumsum(signs[:, np.argsort(x, axis=0)], axis=1)
    return 2 / len(x) * np.abs(2 * prefix_sums - prefix_sums[:, -1:]).max((1, 2))


def compute_trees(x, signs, depth=3):
    """One fit for each sign vector."""
    from sklearn.tree import DecisionTreeClassifier

    return np.array([2 * (row * DecisionTreeClassifier(max_depth=depth).fit(x, row).predict(x)).mean() for row in signs])


def compute_two_layer(x, signs, radius=2.0, width=32, step_count=200, learning_rate=0.03):
    """One PyTorch model for each sign vector, trained by Adam and scaled back into its l1 balls after each step."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    x, values = torch.as_tensor(x, dtype=torch.float32), []
    for row in torch.as_tensor(signs, dtype=torch.float32):
        model = nn.Sequential(nn.Linear(x.shape[1], width, bias=False), nn.Tanh(), nn.Linear(width, 1, bias=False))
        adam, best = torch.optim.Adam(model.parameters(), learning_rate), 0.0
        for _ in range(step_count):
            with torch.no_grad():
                for weights, max_norm in zip(model.parameters(), (radius, 1.0)):
                    weights /= (weights.abs().sum(1, keepdim=True) / max_norm).clamp(min=1)
            loss = -(row @ model(x)).abs().sum()
            adam.zero_grad()
            loss.backward()
            adam.step()
            best = max(best, -loss.item())
        values.append(2 * best / len(x))
    return np.array(values)
