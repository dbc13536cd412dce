"""The authors' network in PyTorch, as the baseline of `train_speed.py`.

`tests/models/test_scl.py` checks that it computes what `scl` does.
"""

import itertools

import torch
from torch import Tensor, nn

CONTEXT, CANDIDATES = 8, 8  # The authors' network is built for these.


class Residual(nn.Sequential):
    """x + Dense(relu(Norm(Dense(relu(Norm(x))))))."""

    def __init__(self, width: int) -> None:
        halves = [(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)) for _ in range(2)]
        super().__init__(*halves[0], *halves[1])
        for _, _, dense in halves:
            nn.init.normal_(dense.weight, std=0.005)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def mlp(*widths: int) -> nn.Sequential:
    """Returns dense layers with a ReLU between each two."""
    pairs = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])


class TorchSCL(nn.Module):
    """Takes uint8 panels (batch, 16, side, side), and returns scores (batch, 8)."""

    def __init__(self, side: int = 160, channels_last: bool = False) -> None:
        super().__init__()
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        layers: list[nn.Module] = []
        for a, b in ((1, 16), (16, 16), (16, 32), (32, 32)):
            layers += [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU(inplace=True)]
        self.encoder = nn.Sequential(*layers).to(memory_format=self.layout)
        self.objects = nn.Linear((side // 16) ** 2, 80)
        self.attributes = nn.Sequential(mlp(256, 128, 8), Residual(8))
        self.feature_residual = Residual(80)
        self.experts = nn.ModuleList(
            nn.Sequential(mlp(CONTEXT + 1, 64, 32, 1), Residual(1)) for _ in range(5)
        )
        self.scorer = mlp(400, 128, 1)

    def forward(self, panels: Tensor) -> Tensor:
        images = panels.flatten(0, 1)[:, None].float().contiguous(memory_format=self.layout)
        objects = self.objects(self.encoder(images).flatten(2))
        heads = objects.unflatten(2, (10, 8)).transpose(1, 2).flatten(2)
        attributes = self.attributes(heads).reshape(-1, CONTEXT + CANDIDATES, 80)
        features = self.feature_residual(attributes)
        context = features[:, None, :CONTEXT].transpose(2, 3).expand(-1, CANDIDATES, -1, -1)
        matrices = torch.cat([context, features[:, CONTEXT:, :, None]], dim=3)
        relations = torch.cat([expert(matrices) for expert in self.experts], dim=3)
        return self.scorer(relations.softmax(3).flatten(2))[..., 0]
