"""The benchmark's PyTorch network with our weights, in float64."""

import numpy as np
import pytest


def in_torch_order(p):
    """Returns a tree's arrays as `TorchSCL.parameters()` has them."""

    def mlp(tree):
        return [x for _, layer in sorted(tree.items()) for x in (layer["kernel"].T, layer["bias"])]

    def residual(tree):
        norms = [[tree[f"norm_{k}"][name] for name in ("scale", "bias")] for k in (0, 1)]
        return [x for k in (0, 1) for x in (*norms[k], *mlp({0: tree[f"dense_{k}"]}))]

    arrays = []
    for _, block in sorted(p["encoder"].items()):
        arrays += [
            block["kernel"].transpose(3, 2, 0, 1),
            block["bias"],
            block["scale"],
            block["offset"],
        ]
    attributes = p["attributes"]["network"]
    arrays += mlp(p["objects"]) + mlp(attributes["mlp"]) + residual(attributes["residual"])
    arrays += residual(p["feature_residual"])
    for _, expert in sorted(p["relations"]["network"].items()):
        arrays += mlp(expert["mlp"]) + residual(expert["residual"])
    return arrays + mlp(p["scorer"])


def network(params, side, noise=0.0):
    """Returns the network, with each weight off by a relative error of about `noise`."""
    torch = pytest.importorskip("torch")
    from torch_scl import TorchSCL

    model, rng = TorchSCL(side).double(), np.random.default_rng(1)
    for parameter, array in zip(model.parameters(), in_torch_order(params), strict=True):
        parameter.data = torch.tensor(array * (1 + noise * rng.normal(size=array.shape)))
    model.encoder.register_forward_pre_hook(lambda _, images: images[0].double())
    return model


def train(model, panels, target, steps):
    """Yields the loss, the scores and the gradients of each step of the authors' AdamW."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = model(torch.tensor(panels))
        loss = torch.nn.functional.cross_entropy(scores, torch.tensor(target).long())
        loss.backward()
        optimizer.step()
        gradients = [parameter.grad.numpy() for parameter in model.parameters()]
        yield loss.item(), scores.detach().numpy(), gradients
