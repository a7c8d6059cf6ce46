"""The networks that the speed benchmark trains, written as a user would write them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Perceptron(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.Linear, widths[:-1], widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
        return self.layers[-1](x)


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.avg_pool2d(torch.tanh(self.conv1(x)), 2)
        x = F.avg_pool2d(torch.tanh(self.conv2(x)), 2)
        x = x.view(x.size(0), -1)
        return self.fc3(torch.tanh(self.fc2(torch.tanh(self.fc1(x)))))


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        self.pad = (after - before) // 2

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        out += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.pad, self.pad)) if self.pad else x
        return F.relu(out)


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [16] * 4 + [32] * 3 + [64] * 3
        self.conv, self.bn = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.blocks = nn.Sequential(*map(Block, widths[:-1], widths[1:]))
        self.fc = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(F.relu(self.bn(self.conv(x))))
        return self.fc(F.avg_pool2d(x, x.size(3)).view(x.size(0), -1))


class PlainCNN(nn.Sequential):
    """Five convolutions of 3×3, each with batch norm, from a width of 32."""

    def __init__(self, outputs: int = 10) -> None:
        super().__init__(
            *_convolution(3, 32), *_convolution(32, 32), nn.MaxPool2d(2),
            *_convolution(32, 64), nn.MaxPool2d(2),
            *_convolution(64, 64), nn.MaxPool2d(2),
            *_convolution(64, 128),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, outputs),
        )  # fmt: skip


class SmallCNN(nn.Sequential):
    """Three convolutions of 3×3, each with batch norm, from a width of 16."""

    def __init__(self, outputs: int = 10) -> None:
        super().__init__(
            *_convolution(3, 16), nn.MaxPool2d(2),
            *_convolution(16, 32), nn.MaxPool2d(2),
            *_convolution(32, 64), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, outputs),
        )  # fmt: skip


def _convolution(before: int, after: int) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]


class Case(NamedTuple):
    net: Callable[[], nn.Module]
    shape: tuple[int, ...]
    classes: int
    """0 for regression with a mean and a variance."""
    batch: int
    rows: int
    epochs: int

    def data(self, rows: int) -> tuple[Tensor, Tensor]:
        """Random inputs, with targets that a network can learn."""
        rng = torch.Generator().manual_seed(0)
        x = torch.randn(rows, *self.shape, generator=rng)
        signal = x.flatten(1)[:, : max(self.classes, 1)]
        signal = signal + torch.randn(signal.shape, generator=rng)
        return x, signal.argmax(1) if self.classes else signal[:, 0]

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.classes:
            return F.cross_entropy(outputs, y)
        variance = F.softplus(outputs[:, 1]) + 1e-6
        return 0.5 * (variance.log() + (outputs[:, 0] - y) ** 2 / variance).mean()


CASES = {
    "mlp-13-50-2": Case(lambda: Perceptron(13, 50, 2), (13,), 0, 32, 2048, 20),
    "mlp-30-128-128-2": Case(lambda: Perceptron(30, 128, 128, 2), (30,), 2, 128, 8192, 10),
    "mlp-784-200-200-200-10": Case(
        lambda: Perceptron(784, 200, 200, 200, 10), (784,), 10, 128, 8192, 5
    ),
    "lenet5": Case(LeNet, (1, 28, 28), 10, 128, 8192, 2),
    "resnet20": Case(ResNet, (3, 32, 32), 10, 128, 1024, 2),
}
