"""One small network for every patch or word that a backbone describes."""

from dataclasses import dataclass

from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.nets.precision import float32_layers
from dubito.storage.identity import checkpoint_tag

# Guesses. On CamVid's validation images, several cells for each patch did no better.
_HIDDEN, _DROPOUT = 256, 0.2


@checkpoint_tag("PositionHead")
@dataclass(frozen=True, eq=False)
class PositionHead(Architecture, kind="position-head", holds_rows=False):
    """An encoded row has `start` numbers about the whole, and then `depth` for each position."""

    start: int
    depth: int
    grid: tuple[int, ...]
    """Of an image's patches. Empty for words, of which a row may have any number."""
    outputs: int

    keeps_row_axis = True

    def create(self, seed: int) -> nn.Module:
        with float32_layers():
            return _Head(self)


@checkpoint_tag("_PositionHead")
class _Head(nn.Module):
    def __init__(self, sizes: PositionHead) -> None:
        super().__init__()
        self.start, self.depth, self.grid = sizes.start, sizes.depth, sizes.grid
        self.layers = nn.Sequential(
            nn.Linear(sizes.depth, _HIDDEN),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, sizes.outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        each = x[:, self.start :].reshape(x.shape[0], *(self.grid or [-1]), self.depth)
        return self.layers(each).permute(0, 3, 1, 2) if self.grid else self.layers(each)
