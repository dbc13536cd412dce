"""The benchmark's PyTorch network with our weights, in float64."""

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


def training_pass(params, panels, target):
    """Returns the scores, and the gradients in PyTorch's order."""
    torch = pytest.importorskip("torch")
    from torch_scl import TorchSCL

    model = TorchSCL(panels.shape[-1]).double()
    for parameter, array in zip(model.parameters(), in_torch_order(params), strict=True):
        parameter.data = torch.tensor(array).double()
    model.encoder.register_forward_pre_hook(lambda _, images: images[0].double())
    scores = model(torch.tensor(panels))
    torch.nn.functional.cross_entropy(scores, torch.tensor(target).long()).backward()
    return scores.detach().numpy(), [parameter.grad.numpy() for parameter in model.parameters()]
