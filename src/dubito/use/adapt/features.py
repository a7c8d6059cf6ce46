"""A few numbers for each row, in which held-out rows and deployed ones are compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.tensor_batch import InputBatch
from dubito.data.inputs import Inputs
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution
from dubito.use.drift.neighbours import Activations, Layers
from dubito.use.drift.plain import plain_features

_WIDTH, _FARTHEST = 48, 5


@dataclass(frozen=True, eq=False, repr=False)
class Features(Record, kind="compared-features", holds_rows=False):
    """A table's columns and a backbone's features, or else a network's own, standardised."""

    activations: Activations | None
    centres: tuple[Tensor, ...] = ()
    scales: tuple[Tensor, ...] = ()

    @classmethod
    def of(
        cls, inputs: Inputs, network: Layers, chunks: Sequence[InputBatch]
    ) -> tuple[Features, Tensor] | None:
        """Scaled to these encoded rows, and applied to them. None if there is nothing to see."""
        spec = inputs.spec_of(chunks[0])
        found = cls(None if spec.is_table else Activations.of(network, spec, chunks[0]))
        if not (spec.is_table or found.activations):
            return None
        blocks = found.blocks(inputs, chunks, network.device)
        spreads = (block.std(0, correction=0) for block in blocks)
        found = replace(
            found,
            centres=tuple(block.mean(0) for block in blocks),
            scales=tuple(spread.where(spread > 1e-6, 1) for spread in spreads),
        )
        return found, found.summarised(blocks)

    def __call__(
        self, inputs: Inputs, chunks: Sequence[InputBatch], device: torch.device
    ) -> Tensor:
        """(rows, features), in half precision."""
        return self.summarised(self.blocks(inputs, chunks, device))

    def blocks(
        self, inputs: Inputs, chunks: Sequence[InputBatch], device: torch.device
    ) -> list[Tensor]:
        if self.activations:
            return [torch.cat([torch.cat(self.activations.parts(x, device), 1) for x in chunks])]
        x = torch.cat([*chunks]).cpu()
        embedded = x[:, x.shape[1] - inputs.spec_of(x).embedded :]
        return [each.float() for each in (plain_features(inputs, x), embedded) if each.shape[1]]

    def summarised(self, blocks: list[Tensor]) -> Tensor:
        found = []
        for block, centre, scale in zip(blocks, self.centres, self.scales, strict=True):
            z = ((block - centre) / scale).clamp(-_FARTHEST, _FARTHEST)
            found += [_sketch(z), (z.square().mean(1, keepdim=True) + 0.01).log()]
        return torch.cat(found, 1).half()


def doubt(predicted: Distribution) -> Tensor:
    """(rows, 2): the logarithms of the total and the epistemic uncertainty."""
    aleatoric, epistemic = predicted.uncertainty()
    total = (aleatoric + epistemic).nan_to_num().clamp(1e-30, 1e30)
    return torch.stack([total, epistemic.nan_to_num().clamp(1e-4 * total, total)], 1).log().float()


def _sketch(z: Tensor) -> Tensor:
    """Many columns added into few, with mixed signs, which keeps distances on average.

    Principal components would drop the very directions in which only the new rows vary.
    """
    if z.shape[1] <= _WIDTH:
        return z
    # From a formula, since a generator's draws may change between versions of torch.
    places = torch.arange(z.shape[1])
    signs = 1 - 2 * ((places * places * 40_503 + places * 12_345) % 65_521 % 2)
    folded = F.pad(z * signs, (0, -z.shape[1] % _WIDTH)).unflatten(1, (-1, _WIDTH))
    return folded.sum(1) / folded.shape[1] ** 0.5
