"""The Gauss-Newton matrix G = Σ JᵀHJ in several structures, each as its eigendecomposition.

H is the loss's Hessian in the outputs, diag(d) − u·uᵀ. It is never formed for each row, so memory
stays small with a thousand classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from dubito.methods.laplace.linearisation import LinearisedBatch
from dubito.storage.records import Record
from dubito.uncertainty.likelihoods.base import CurvedLikelihood


@dataclass(frozen=True, eq=False)
class Curvature(Record, ABC):
    """`spectrum` holds the eigenvalues; `variances` below are the posterior's along each."""

    spectrum: Tensor

    @classmethod
    @abstractmethod
    def of(cls, batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood) -> Self:
        """Accumulate over the training rows."""

    @abstractmethod
    def spread(self, batch: LinearisedBatch, variances: Tensor) -> Tensor:
        """(rows, width): the variance of each output."""

    def rotate(self, draws: Tensor) -> Tensor:
        """From (draws, *spectrum.shape) in the eigenbasis to offsets of the weights."""
        return draws


@dataclass(frozen=True, eq=False)
class Full(Curvature, kind="full-curvature", holds_rows=False):
    basis: Tensor
    """(places, features, eigenvalues)."""

    @classmethod
    def of(cls, batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood) -> Self:
        blocks: Any = 0
        mixed: Any = 0
        for features, d, u in _terms(batches, likelihood):
            blocks += (d.T[:, None] * features.T) @ features
            outer = (u[:, :, None] * features[:, None]).flatten(1)
            mixed += outer.T @ outer
        spectrum, basis = _decompose(torch.block_diag(*blocks) - mixed)
        return cls(spectrum, basis.unflatten(0, blocks.shape[:2]))

    def spread(self, batch: LinearisedBatch, variances: Tensor) -> Tensor:
        each = [(batch.jacobian @ block).square() @ variances for block in self.basis]
        return batch.placed(torch.stack(each, 1))

    def rotate(self, draws: Tensor) -> Tensor:
        return torch.einsum("kdp,sp->skd", self.basis, draws)


@dataclass(frozen=True, eq=False)
class Kronecker(Curvature, kind="kronecker-curvature", holds_rows=False):
    """G ≈ (the mean of H) ⊗ Σ φφᵀ."""

    output_basis: Tensor
    feature_basis: Tensor

    @classmethod
    def of(cls, batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood) -> Self:
        hessian: Any = 0
        moments: Any = 0
        rows = 0.0
        for batch in batches:
            ((features, d, u),), weight = _terms([batch], likelihood), _weight(batch)
            hessian += d.sum(0).diag() - u.T @ u
            moments += (weight * features).T @ features
            rows += float(weight.sum())
        (left, output_basis), (right, feature_basis) = map(_decompose, (hessian / rows, moments))
        return cls(left[:, None] * right, output_basis, feature_basis)

    def spread(self, batch: LinearisedBatch, variances: Tensor) -> Tensor:
        along = (batch.jacobian @ self.feature_basis).square() @ variances.T
        return batch.placed(along @ self.output_basis.square().T)

    def rotate(self, draws: Tensor) -> Tensor:
        return self.output_basis @ draws @ self.feature_basis.T


@dataclass(frozen=True, eq=False)
class Diagonal(Curvature, kind="diagonal-curvature", holds_rows=False):
    @classmethod
    def of(cls, batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood) -> Self:
        total: Any = 0
        for features, d, u in _terms(batches, likelihood):
            total += (d - u * u).T @ features.square()
        return cls(total)

    def spread(self, batch: LinearisedBatch, variances: Tensor) -> Tensor:
        return batch.placed(batch.jacobian.square() @ variances.T)


@dataclass(frozen=True, eq=False)
class AllDiagonal(Curvature, kind="all-diagonal-curvature", holds_rows=False):
    @classmethod
    def of(cls, batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood) -> Self:
        total: Any = 0
        for jacobian, d, u in _terms(batches, likelihood):
            total += d.flatten() @ jacobian.flatten(0, 1).square()
            total -= (u[:, None] @ jacobian).square().sum((0, 1))
        return cls(total.clamp(min=0))

    def spread(self, batch: LinearisedBatch, variances: Tensor) -> Tensor:
        return batch.placed(batch.jacobian.square() @ variances)


STRUCTURES: dict[str, type[Curvature]] = {
    "full": Full,
    "kronecker": Kronecker,
    "diagonal": Diagonal,
    "all-diagonal": AllDiagonal,
}


def _terms(
    batches: Iterable[LinearisedBatch], likelihood: CurvedLikelihood
) -> Iterator[tuple[Tensor, ...]]:
    for batch in batches:
        d, u = likelihood.curvature(batch.outputs)
        weight = _weight(batch)
        yield batch.jacobian, weight * d[:, batch.places], weight.sqrt() * u[:, batch.places]


def _weight(batch: LinearisedBatch) -> Tensor:
    return torch.ones_like(batch.outputs[:, :1]) if batch.weight is None else batch.weight


def _decompose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    # In the layout that a file gives back, so that a loaded model rounds alike.
    return values.clamp(min=0), vectors.contiguous()
