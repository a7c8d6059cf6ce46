"""How unusual an image's texture is, whatever it shows.

Images of one source have much the same detail at each scale, in brightness and in colour. Noise,
blur, haze and compression all change that, even where a network's features stay ordinary.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.recording import chunks_of
from dubito.storage.records import Record

_SCALES = 3
# In standard deviations of the pixels: about a grey level of 255.
_FLOOR = 0.004
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class TextureDistance(Record, kind="texture-distance", holds_rows=False):
    """The log Mahalanobis distance of an image's `statistics` from the training images'."""

    unit: float
    centre: Tensor
    whitening: Tensor
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, known: Tensor, unseen: Tensor) -> TextureDistance:
        """From training images that are `known`, and others that set the distance's scale."""
        unit = float(known.std()) or 1.0
        found = _in_chunks(known, unit)
        variances, axes = torch.linalg.eigh(found.T.cov(correction=0))
        whitening = axes / (variances + _RIDGE * variances.mean() + 1e-9).sqrt()
        raw = cls(unit, found.mean(0), whitening)
        spread, mean = torch.std_mean(raw(unseen), correction=0)
        return replace(raw, mean=float(mean), spread=max(float(spread), 0.02))

    def __call__(self, x: Tensor) -> Tensor:
        """(rows,), on the CPU: about standard normal for images like the training images."""
        whitened = (_in_chunks(x, self.unit) - self.centre) @ self.whitening
        return ((whitened.square().sum(1) + 1).log() / 2 - self.mean) / self.spread


def statistics(x: Tensor) -> Tensor:
    """(rows, features), for images of any size: levels, and the log sizes of their differences."""
    if int(x.shape[1]) > 1:
        grey = x.mean(1, keepdim=True)
        x = torch.cat([grey, x[:, :-1] - grey], 1)
    levels = x.mean((2, 3), keepdim=True)
    found = [levels.flatten(1), *_log_sizes(x - levels)]
    for _ in range(_SCALES):
        x = F.pad(x, [1] * 4, "replicate")
        down, across = _down(x), _across(x)
        for detail in (down, across, _down(down), _across(across), _across(down)):
            found += _log_sizes(detail)
        x = F.avg_pool2d(x[:, :, 1:, 1:], 2)
    return torch.cat(found, 1)


def _in_chunks(x: Tensor, unit: float) -> Tensor:
    return torch.cat([statistics(part.float() / unit).cpu().double() for part in chunks_of(x, 64)])


def _down(x: Tensor) -> Tensor:
    return x[:, :, 1:] - x[:, :, :-1]


def _across(x: Tensor) -> Tensor:
    return x[:, :, :, 1:] - x[:, :, :, :-1]


def _log_sizes(detail: Tensor) -> list[Tensor]:
    """Two means, since their ratio tells a few edges or specks from an even grain."""
    sizes = detail.abs().mean((2, 3)), detail.square().mean((2, 3)).sqrt()
    return [(size + _FLOOR).log() for size in sizes]
