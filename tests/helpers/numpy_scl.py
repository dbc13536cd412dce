"""The authors' network in float64 NumPy, written with loops and without the package."""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def dense(p, x):
    return x @ p["kernel"] + p["bias"]


def mlp(p, x):
    for index in range(len(p)):
        x = dense(p[f"dense_{index}"], relu(x) if index else x)
    return x


def layer_norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def residual(p, x):
    inner = dense(p["dense_0"], relu(layer_norm(p["norm_0"], x)))
    return x + dense(p["dense_1"], relu(layer_norm(p["norm_1"], inner)))


def head(p, x):
    return residual(p["residual"], mlp(p["mlp"], x))


def convolve(p, x):
    side = (x.shape[1] + 1) // 2
    x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    y = np.empty((len(x), side, side, len(p["bias"])))
    for row, column in np.ndindex(side, side):
        patch = x[:, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3]
        y[:, row, column] = np.tensordot(patch, p["kernel"], 3) + p["bias"]
    return y


def forward(variables, panels, train):
    """Returns the scores, and the running statistics after the pass."""
    p, stats = variables["params"], {}
    x = panels.reshape(-1, *panels.shape[2:], 1).astype(np.float64)
    for name, block in sorted(p["encoder"].items()):
        x, old = convolve(block, x), variables["batch_stats"]["encoder"][name]
        stats[name] = {
            "mean": 0.9 * old["mean"] + 0.1 * x.mean((0, 1, 2)),
            "var": 0.9 * old["var"] + 0.1 * x.var((0, 1, 2), ddof=1),
        }
        mean, var = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if train else (old["mean"], old["var"])
        x = relu((x - mean) / np.sqrt(var + 1e-5) * block["scale"] + block["offset"])
    objects = mlp(p["objects"], x.reshape(len(x), -1, 32).transpose(0, 2, 1))
    blocks = [objects[:, :, start : start + 8].reshape(len(x), -1) for start in range(0, 80, 8)]
    attributes = np.concatenate([head(p["attributes"]["network"], b) for b in blocks], axis=1)
    features = residual(p["feature_residual"], attributes).reshape(-1, 16, 80)
    scores = np.empty((len(panels), 8))
    for problem, candidate in np.ndindex(scores.shape):
        nine = features[problem, [*range(8), 8 + candidate]].T
        experts = [head(p["relations"]["network"][f"expert_{k}"], nine) for k in range(5)]
        odds = np.exp(np.concatenate(experts, axis=1))
        scores[problem, candidate] = mlp(p["scorer"], (odds / odds.sum(1)[:, None]).ravel())[0]
    return scores, {"encoder": stats}
