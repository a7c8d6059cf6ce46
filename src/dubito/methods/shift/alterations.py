"""Telling an altered image from an ordinary one, and how it was altered.

Ordinary images vary so much that most alterations leave one well inside their spread, and a
distance misses them. A small network learns which directions matter, from the images' statistics
as they are and under each stand-in. The distance stays, for what resembles no stand-in.

Source: Hendrycks, Mazeika and Dietterich 2019 (https://arxiv.org/abs/1812.04606) for learning from
made-up outliers. `benchmarks/images.md` has the measurements.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.input_spec import InputSpec
from dubito.core.recording import chunks_of
from dubito.core.seeds import generator
from dubito.data.transforms.stand_ins import OF_COLOUR, OF_COVER, OF_TEXTURE, StandIn, look_up
from dubito.lazy import sklearn
from dubito.methods.shift.image_statistics import statistics
from dubito.process import ignoring_warnings, one_blas_thread
from dubito.storage.records import Record

USUAL = (*OF_TEXTURE, *OF_COLOUR, *OF_COVER, "turns")

# In pixels. A smaller image has no texture for the stand-ins to alter.
_SMALLEST_SIDE, _MOST_CHANNELS = 8, 4
_MOST_IMAGES, _MOST_VALUES, _VALUES_AT_ONCE = 10_000, 2**25, 2**18
_FEWEST_ALTERED, _HIDDEN, _EPOCHS = 600, 128, 15
_LEAST_SPREAD, _RIDGE = 0.02, 0.02
# In standard deviations. Odd pictures give the distance a long tail, which would take most of the
# false alarms.
_HANDICAP = 0.5


def has_texture(spec: InputSpec) -> bool:
    """Whether rows like these are pictures, which the stand-ins alter as a camera might."""
    if not (spec.is_image and spec.is_continuous):
        return False
    return spec.shape[0] <= _MOST_CHANNELS and min(spec.shape[1:]) >= _SMALLEST_SIDE


def most_images(spec: InputSpec) -> int:
    """How many a detector should learn from."""
    return min(max(_MOST_VALUES // math.prod(spec.shape), 32), _MOST_IMAGES)


@dataclass(frozen=True, eq=False, repr=False)
class AlterationDetector(Record, kind="alteration-detector", holds_rows=False):
    """From an image's statistics: the odds of each stand-in, and the distance from training."""

    unit: float
    """The pixels' standard deviation, which they are divided by."""
    ends: tuple[float, float]
    """The darkest and the brightest, in that unit."""
    centre: Tensor
    whitening: Tensor
    """In half precision, as are the layers, to keep a small model's file small."""
    layers: tuple[tuple[Tensor, Tensor], ...]
    """Weights and biases. The first output is for an ordinary image."""
    kinds: tuple[str, ...]
    """The stand-ins' names, for the other outputs. A user's own has an empty one."""
    scores: Tensor
    """The `distances` of images that were new to it, in rising order."""
    means: Tensor | float = 0.0
    spreads: Tensor | float = 1.0
    """Both of those images' log odds and log distances."""

    name: ClassVar[str] = "appearance (distance from training)"

    @classmethod
    @torch.no_grad()
    def of(
        cls, known: Tensor, unseen: Tensor, entries: Sequence[str | StandIn] = USUAL
    ) -> AlterationDetector:
        """Learn from `known` images, in a random order. The `unseen` set the scale."""
        unit = float(known.float().std()) or 1.0
        low, high = (float(end) / unit for end in known.aminmax())
        ends, spec = (low, max(high, low + 1)), InputSpec.of(known)
        examples = _examples(known, [look_up(entry, spec) for entry in entries])
        parts = [(kind, _statistics(x, unit, ends)) for kind, x in examples]
        kinds = torch.cat([torch.full((len(x),), kind) for kind, x in parts])
        features = torch.cat([x for _, x in parts])
        centre, whitening = _whitening(features[kinds == 0])
        layers = _network(((features - centre) @ whitening.float()).asinh(), kinds)
        names = tuple(entry if isinstance(entry, str) else "" for entry in entries)
        raw = cls(unit, ends, centre, whitening, layers, names, torch.zeros(0))
        spreads, means = torch.std_mean(raw.evidence(unseen)[1], 0, correction=0)
        found = replace(raw, means=means, spreads=spreads.clamp(min=_LEAST_SPREAD))
        return replace(found, scores=found.distances(unseen).sort().values.float())

    def distances(self, x: Tensor, device: torch.device | None = None) -> Tensor:
        """(rows,), above 0: how surely each image was altered, or else how far off it is."""
        odds, distance = self.evidence(x)[1].unbind(1)
        return F.softplus(odds.maximum(distance - _HANDICAP))

    def signals(self, x: Tensor) -> Tensor:
        """(rows, signals), for a gate. The first is 1, and the others near 0 for an ordinary image.

        They are the chance of any alteration, that of each, and how far the distance exceeds 2.
        """
        logits, scores = self.evidence(x)
        altered = 1 - logits.softmax(1)[:, :1]
        # Softened, since a real alteration is seldom just one of the stand-ins.
        each = (logits / 2).softmax(1)[:, 1:]
        far = (scores[:, 1:] - 2).clamp(0, 8) / 2
        return torch.cat([torch.ones_like(far), 2 * altered, 2 * each, far], 1)

    def evidence(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and (rows, 2): the standardised log odds and log distance."""
        whitened = (_statistics(x, self.unit, self.ends) - self.centre) @ self.whitening.float()
        (first, first_bias), (last, last_bias) = ((w.float(), b) for w, b in self.layers)
        logits = ((whitened.asinh() @ first + first_bias).relu() @ last + last_bias).double()
        odds = logits[:, 1:].logsumexp(1) - logits[:, 0]
        distance = (whitened.double().square().sum(1) + 1).log()
        return logits, (torch.stack([odds, distance], 1) - self.means) / self.spreads


def _statistics(x: Tensor, unit: float, ends: tuple[float, float]) -> Tensor:
    scaled = ((part.float() / unit).clamp(-1e9, 1e9) for part in chunks_of(x, _rows_at_once(x)))
    return torch.cat([statistics(part, *ends).cpu() for part in scaled])


def _rows_at_once(x: Tensor) -> int:
    return max(_VALUES_AT_ONCE // math.prod(map(int, x.shape[1:])), 1)


def _examples(known: Tensor, stand_ins: Sequence[StandIn]) -> Iterator[tuple[int, Tensor]]:
    """Batches of the images with their kind: 0 as they are, and thrice or more under stand-ins."""
    copies = max(math.ceil(_FEWEST_ALTERED / len(known)), 3)
    size = min(max(copies * len(known) // (4 * len(stand_ins)), 1), max(_rows_at_once(known), 4))
    rng, turns = generator(0, "alterations"), cycle(enumerate(stand_ins, 1))
    for part in known.split(size):
        yield 0, part
        yield from ((kind, change(part, len(part), rng)) for kind, change in islice(turns, copies))


def _whitening(features: Tensor) -> tuple[Tensor, Tensor]:
    spread, centre = torch.std_mean(features, 0, correction=0)
    spread = spread + _LEAST_SPREAD
    variances, axes = torch.linalg.eigh(((features - centre) / spread).double().T.cov(correction=0))
    # With few images, most directions would look narrower than they are.
    ridge = _RIDGE + features.shape[1] / len(features)
    return centre, (axes / (variances + ridge).sqrt() / spread[:, None]).half()


@one_blas_thread()
def _network(x: Tensor, kinds: Tensor) -> tuple[tuple[Tensor, Tensor], ...]:
    size = min(max(len(x) // 16, 1), 256)
    network = sklearn.neural_network.MLPClassifier(
        (_HIDDEN,), alpha=0.5, batch_size=size, learning_rate_init=2e-3, max_iter=_EPOCHS
    )
    with ignoring_warnings():  # That it has not converged.
        network.set_params(random_state=0).fit(x.numpy(), kinds.numpy())
    pairs = zip(network.coefs_, network.intercepts_, strict=True)
    first, last = ((torch.tensor(w).half(), torch.tensor(b)) for w, b in pairs)
    if len(last[1]) == 1:  # Of two kinds, scikit-learn gives the second's logit alone.
        last = F.pad(last[0], (1, 0)), F.pad(last[1], (1, 0))
    return first, last
