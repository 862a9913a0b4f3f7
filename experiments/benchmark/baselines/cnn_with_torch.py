"""The search of `cnn_with_jax`, in PyTorch, vmapped over the draws."""

import torch
from torch.nn import functional

torch.backends.cuda.matmul.allow_tf32 = True


def apply_cnn(weights, images):
    for kernel in weights[:2]:
        images = functional.conv2d(images, kernel, stride=2, padding=1).relu()
    return images.flatten(1) @ weights[2][0]


def compute_cnn(x, signs, shapes, step_count=200, learning_rate=0.01, batch_size=32):
    torch.manual_seed(0)
    results = []
    for batch in signs.split(batch_size):
        weights = [torch.randn(len(batch), *shape, device=x.device, requires_grad=True) for shape in shapes]
        adam = torch.optim.Adam(weights, learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, step_count)
        best = torch.zeros(len(batch), device=x.device)
        for _ in range(step_count):
            with torch.no_grad():
                for array in weights:
                    array.renorm_(2, 0, 1.0)
            values = (batch * torch.vmap(apply_cnn, (0, None))(weights, x)).sum(1).abs()
            best = torch.maximum(best, values.detach())
            adam.zero_grad()
            values.sum().neg().backward()
            adam.step()
            schedule.step()
        results.append(best)
    return 2 / len(x) * torch.cat(results)
