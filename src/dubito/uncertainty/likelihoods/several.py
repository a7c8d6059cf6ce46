"""Several targets: several numbers, or several yes/no labels. Each keeps its own likelihood.

Given a row, the targets count as independent.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dubito.errors import DubitoError, listed
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import HeldOut, Likelihood, describe_returned, logits_of
from dubito.uncertainty.likelihoods.several_mixtures import (
    SeveralMixtures,
    as_table,
    target_columns,
)


@checkpoint_tag("Several")
@dataclass(frozen=True, eq=False)
class Several(Likelihood, kind="several", holds_rows=False):
    """Outputs are those of each target in turn. Encoded targets are (rows, targets)."""

    parts: tuple[Likelihood, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        raise NotImplementedError("Each target's likelihood is chosen on its own.")

    @classmethod
    def made_by(cls, make: Callable[[int], Likelihood], names: Sequence[str]) -> Self:
        """From a function that gives the likelihood for the target in each place."""
        parts = []
        for place, name in enumerate(names):
            with about(name):
                parts.append(make(place))
                if len(labels := parts[-1].labels) > 2:
                    raise DubitoError(
                        "Each of several labels must be yes or no, but this holds "
                        f"{listed(labels)}. Fit a model of its own for it."
                    )
        return cls(tuple(parts), tuple(names))

    @property
    def task(self) -> str:  # type: ignore[override]
        return self.parts[0].task

    @property
    def learns_variance(self) -> bool:  # type: ignore[override]
        return self.parts[0].learns_variance

    @property
    def each_target(self) -> dict[str, Likelihood]:
        return dict(zip(self.names, self.parts, strict=True))

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def labels(self) -> np.ndarray:
        """(targets, 2), or nothing for numbers."""
        return (
            as_table([part.labels for part in self.parts]).T
            if self.parts[0].labels.size
            else np.empty(0)
        )

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.stack([part.encode(column) for part, column in self._with(y)], 1)

    def decode(self, y: Tensor) -> np.ndarray:
        return as_table([part.decode(y[:, k]) for k, part in enumerate(self.parts)])

    def as_numbers(self, y: Tensor) -> Tensor:
        return torch.cat([p.as_numbers(y[:, k]).double() for k, p in enumerate(self.parts)], 1)

    def as_trained(self, y: Any) -> np.ndarray:
        return as_table([part.as_trained(column) for part, column in self._with(y)])

    def wild(self, y: np.ndarray) -> np.ndarray:  # type: ignore[override]
        return np.any([part.wild(column) for part, column in self._with(y)], axis=0)

    def check_possible(self, y: np.ndarray) -> None:
        for name, (part, column) in zip(self.names, self._with(y), strict=True):
            with about(name):
                part.check_possible(column)

    def read(self, returned: Any) -> Tensor:
        outputs, count = logits_of(returned), len(self.parts)
        if isinstance(outputs, tuple | list) and all(
            isinstance(each, Tensor) and each.shape[1:] == (count,) for each in outputs
        ):
            outputs = torch.stack(list(outputs), 2)
        if isinstance(outputs, Tensor) and outputs.shape[1:] == (self.width,):
            return outputs
        if (
            not isinstance(outputs, Tensor)
            or outputs.ndim not in (2, 3)
            or outputs.shape[1] != count
        ):
            raise DubitoError(
                f"The network returned {describe_returned(returned)}, but y has {count} targets. "
                f"Make it return (rows, {count}), or (rows, {count}, outputs for each)."
            )
        return torch.cat([part.read(outputs[:, k]) for k, part in enumerate(self.parts)], 1)

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.parts[0].labels.size:  # Hundreds of labels then cost what one does.
            flat = self.parts[0].nll(outputs.reshape(len(outputs), -1, 2), y.flatten(1))
            return flat.view(y.shape).sum(2)
        pairs = enumerate(self._split(outputs))
        return torch.stack([part.nll(own, y[:, :, k]) for k, (part, own) in pairs]).sum(0)

    def distribution(self, outputs: Tensor) -> Distribution:
        return self.joined([part.distribution(own) for part, own in self._split(outputs)])

    def joined(self, parts: Sequence[Distribution]) -> SeveralMixtures:
        """From each target's own."""
        return SeveralMixtures(parts[0].weights, tuple(parts), self.names)

    def expected(self, outputs: Tensor) -> Tensor:
        return torch.cat([part.expected(own) for part, own in self._split(outputs)], -1)

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return torch.stack([part.point_outputs(own) for part, own in self._split(outputs)], 1)

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        each = [part.disagreement(point_outputs[:, k]) for k, part in enumerate(self.parts)]
        return torch.stack(each).mean(0)

    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        each = [p.output_scales(d) for p, d in zip(self.parts, predicted.marginals, strict=True)]
        return {name: torch.stack([scales[name] for scales in each], 1) for name in each[0]}

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[Any, ...]:
        return tuple(part.summary(column, weight) for part, column in self._with(y))

    def baseline(self, summary: Sequence[Any], rows: int) -> Distribution:
        return self.joined([p.baseline(s, rows) for p, s in zip(self.parts, summary, strict=True)])

    def cautions(self, summary: Sequence[Any]) -> list[str]:
        triples = zip(self.names, self.parts, summary, strict=True)
        return [
            f"For {name!r}: {text}" for name, part, own in triples for text in part.cautions(own)
        ]

    def unscaled(self) -> Self:
        return replace(self, parts=tuple(part.unscaled() for part in self.parts))

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        return replace(self, parts=tuple(part.suited_to(endings) for part in self.parts))

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        chunks = []
        for outputs, y, weight in held_out:
            if outputs.shape[-1] > len(self.parts):
                return self
            chunks.append((outputs, y, weight))
        parts = (
            part.fit_noise((outputs[..., k : k + 1], y[:, k], w) for outputs, y, w in chunks)
            for k, part in enumerate(self.parts)
        )
        return replace(self, parts=tuple(parts))

    def _split(self, outputs: Tensor) -> Iterator[tuple[Likelihood, Tensor]]:
        """A user's module may give each target fewer outputs than it could."""
        widths, total = [part.width for part in self.parts], int(outputs.shape[-1])
        sizes = widths if total == sum(widths) else [total // len(widths)] * len(widths)
        return zip(self.parts, outputs.split(sizes, outputs.ndim - 1), strict=True)

    def _with(self, y: Any) -> Iterator[tuple[Likelihood, np.ndarray]]:
        return zip(self.parts, target_columns(y, self.names).T, strict=True)


def target_names(y: Any, count: int) -> list[str]:
    """The names of a frame's columns, or else their positions."""
    names = [*map(str, getattr(y, "columns", range(count)))]
    if len(set(names)) < count:
        raise DubitoError(f"Two targets have one name, among {listed(names)}. Rename one.")
    return names


@contextmanager
def about(name: str) -> Iterator[None]:
    """Names the target in any error."""
    try:
        yield
    except DubitoError as error:
        raise DubitoError(f"For the target {name!r}: {error}") from error
