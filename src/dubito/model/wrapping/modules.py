"""Trained PyTorch modules, which dubito then runs as it does its own members."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from dubito.arrays import doubles, to_column, to_floats
from dubito.core.dictionary import DictionaryLayout
from dubito.core.fitted import Fitted, FittedWrapper, Pool, pooled
from dubito.core.input_spec import InputSpec
from dubito.core.tensor_batch import InputBatch
from dubito.data.inputs import AsGiven
from dubito.engine.networks import Networks
from dubito.errors import DubitoError
from dubito.model.model import WRAPPED, Model
from dubito.model.wrapping.dense import densely
from dubito.nets.user.module import UserModule
from dubito.nets.user.probe import Probe, probe
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture
from dubito.uncertainty.scored import Scored


def model_of_modules(
    given: list[nn.Module], task: str, classes: Any, weights: Any, ignore: Any
) -> Model:
    """With copies of them. The other arguments are those of `wrap`."""
    architectures = [
        replace(UserModule.of(module, pretrained=True), place=i) for i, module in enumerate(given)
    ]
    probes = [probe(architecture) for architecture in architectures]
    likelihood = _LIKELIHOODS[task](probes, classes)
    if axes := max(each.axes for each in probes):
        likelihood = densely(likelihood, axes, ignore)
    if len(dtypes := {each.dtype for each in probes}) > 1:
        raise DubitoError(
            f"The modules take different types ({', '.join(sorted(dtypes))}). "
            "Convert them to one, for instance with module.float()."
        )
    floats = (p.dtype for p in given[0].parameters() if p.is_floating_point())
    dictionary = DictionaryLayout(str(next(floats, "float32")).removeprefix("torch."))
    architectures = [replace(architecture, dictionary=dictionary) for architecture in architectures]
    members = tuple(_member(*pair, likelihood) for pair in zip(architectures, probes, strict=True))
    fitted = (
        pooled(members) if weights is None else Pool(members, member_shares(weights, len(members)))
    )
    if likelihood.learns_variance and any(each.width == 1 for each in probes):
        warnings.warn(
            "A module returns a mean and no variance, so until calibrate is called the model "
            "knows nothing of the noise, and its intervals are too narrow.",
            stacklevel=2,
        )
        fitted = WithSharedNoise(fitted, tuple(each.width == 1 for each in probes))

    inputs = AsGiven((), dtypes.pop(), dictionary=dictionary)
    params = {"method": "single", "pretrained": True}
    return Model(inputs, likelihood, WRAPPED, fitted, params=params)


@dataclass(frozen=True, eq=False, repr=False)
class WithSharedNoise(FittedWrapper, kind="noisy", holds_rows=False):
    """Gives the members that are `bare` of a variance one `noise`, which `calibrate` measures."""

    bare: tuple[bool, ...]
    noise: float = VARIANCE_FLOOR

    beyond_networks = "the noise variance"

    def forward(self, x: InputBatch) -> Distribution:
        predicted, bare = cast(NormalMixture, self.base(x)), torch.tensor(self.bare)[:, None]
        variances = torch.where(bare, doubles([self.noise]), predicted.variances)
        return replace(predicted, variances=variances)

    def calibrated(self, score: Callable[[Fitted], Scored]) -> Fitted:
        seen = score(self)
        noise = float(np.average(seen.errors(), weights=seen.weight))
        return Fitted.calibrated(replace(self, noise=noise or VARIANCE_FLOOR), score)


def _member(architecture: UserModule, found: Probe, likelihood: Likelihood) -> Networks:
    if len(found.parts) > 1:
        likelihood.read(found.parts)  # Such as logits with features, which `fit` refuses too.
    if found.sample is not None:
        architecture = architecture.sized_for(InputSpec.of(found.sample))
        likelihood.suited_to(architecture.endings())
    return Networks.as_built(architecture, likelihood, (0,))


def _categorical(probes: Sequence[Probe], classes: Any) -> Categorical:
    # A width that was only read off the last layer yields to the user's word.
    widths = [
        max(p.width, 2) for p in probes if p.width and (classes is None or p.sample is not None)
    ]
    if len(set(widths)) > 1:
        raise DubitoError(
            f"The modules disagree on the number of classes: {', '.join(map(str, widths))}. "
            "Wrap only modules that were trained on the same classes."
        )
    if classes is None and not widths:
        raise DubitoError("Cannot tell how many classes the modules have. Pass classes=[...].")
    labels = np.arange(widths[0]) if classes is None else to_column(classes)
    if len(set(labels.tolist())) != len(labels) or widths[:1] not in ([], [len(labels)]):
        raise DubitoError(
            f"classes must name each of the modules' {widths[0] if widths else 'own'} classes "
            f"once; got {labels.tolist()}."
        )
    return Categorical(labels)


def _gaussian(probes: Sequence[Probe], classes: Any) -> Gaussian:
    if classes is not None:
        raise DubitoError("classes is for classification. Leave it out.")
    return Gaussian()


_LIKELIHOODS: dict[str, Callable[[Sequence[Probe], Any], Likelihood]] = {
    Categorical.task: _categorical,
    Gaussian.task: _gaussian,
}


def member_shares(weights: Any, members: int) -> tuple[float, ...]:
    """A user's weights, checked and summing to one."""
    values = to_floats(weights, "weights")
    usable = np.isfinite(values).all() and (values >= 0).all() and values.any()
    if values.shape != (members,) or not usable:
        raise DubitoError(f"weights must be {members} numbers, none below 0 and not all 0.")
    return tuple((values / values.sum()).tolist())
