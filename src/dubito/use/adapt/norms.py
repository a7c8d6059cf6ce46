"""Batch norm for deployed rows (Schneider et al. 2020), allowing for their shares of the classes.

Replacing a norm's statistics by the deployed rows' would also erase a real change in the classes.
So each norm moves only by how those rows differ from held-out rows in the same shares. The shares
are estimated from the model's answers (Saerens, Latinne and Decaestecker 2002), in turn with the
norms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import scipy
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.fitted import Fitted
from dubito.core.tensor_batch import InputBatch
from dubito.engine.inference import FrozenMember
from dubito.engine.networks import Networks, OfNetworks
from dubito.storage.records import FEWEST_ROWS, OPTIONAL, Record, walk, with_replaced
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored

# Beyond these, classes share their moments, which would outgrow the weights.
_MOST_CLASSES = 100
_ROUNDS, _SETTLED, _ALPHA = 8, 0.02, 0.001
# Norms that uncover several classes leave the model far surer than before, or about as sure as on
# held-out rows. Norms that erase a single class do neither. Chosen on digits and made-up patterns.
_SURER, _AS_SURE = 1 / 3, 1.25

Moments = dict[str, Tensor]
"""For each norm, (2, classes, channels): the mean and the variance of what it takes in."""


@dataclass(frozen=True, eq=False, repr=False)
class NormMoments(Record, kind="norm-moments", holds_rows=False):
    """What a model's batch norms see of the held-out rows of each class."""

    members: tuple[tuple[Moments, ...], ...]
    """For each member of each of the model's `_parts`."""
    shares: Tensor
    rows: int
    temperature: float
    """It calibrates the model, without which the estimated shares would run off."""
    answered: Tensor
    """The mean probability of each class at that temperature."""
    entropy: float | None = field(default=None, metadata=OPTIONAL)
    """The mean of those answers' entropies."""

    @classmethod
    def of(
        cls, fitted: Fitted, chunks: Sequence[InputBatch], held_out: Scored, device: torch.device
    ) -> NormMoments | None:
        """None if the model has no batch norm."""
        each = [part.networks for part in _parts(fitted)]
        if not any(name.endswith("running_var") for one in each for name in one.weights[0]):
            return None
        temperature = float(best_temperature(held_out))
        probs = _probs(held_out.distribution, temperature)
        belongs = F.one_hot(held_out.targets % _MOST_CLASSES, probs.shape[1]).double()
        # A class of too few rows takes the moments of all, since its own would be those rows'.
        counted = belongs.where(belongs.sum(0) >= FEWEST_ROWS, 1)
        parts = (counted / counted.sum(0)).split([len(x) for x in chunks])
        members = tuple(
            tuple(_moments(member, map(one.widened, chunks), parts, device) for member in found)
            for one in each
            for found in [_members(one, device)]
        )
        return cls(
            members, belongs.mean(0), len(probs), temperature, probs.mean(0), _entropy(probs)
        )

    def refitted(
        self, fitted: Fitted, chunks: Sequence[InputBatch], device: torch.device
    ) -> Fitted | None:
        """The model with its norms moved to these rows, which come in a random order.

        None if they may all be of one class, which the norms would take for the shift and erase.
        """

        def answers(model: Fitted) -> Tensor:
            return torch.cat([_probs(model(x.to(device)), self.temperature) for x in chunks])

        shares, first = self.shares, answers(fitted)
        for _ in range(_ROUNDS):
            pairs = zip(_parts(fitted), self.members, strict=True)
            moved = {
                id(one): _refitted(one, own, _Usual(shares, self.rows), chunks, device)
                for one, own in pairs
            }
            found = with_replaced(fitted, moved)
            probs = answers(found)
            growth = class_shares(probs, self.answered) / self.answered
            before, shares = shares, F.normalize(self.shares * growth, p=1, dim=0)
            if (shares - before).abs().sum() / 2 < _SETTLED:
                break
        named = first.argmax(1).bincount(minlength=len(shares)) / len(first)
        lopsided = (named > (1 + self.shares) / 2).any()
        enough = max(_SURER * _entropy(first), _AS_SURE * (self.entropy or 0))
        return None if lopsided and _entropy(probs) > enough else found


class _Usual(NamedTuple):
    """The shares of the classes to compare in, and how many rows the moments come from."""

    shares: Tensor
    rows: int


def class_shares(probs: Tensor, usual: Tensor) -> Tensor:
    """The likeliest shares for rows with these answers, unless the `usual` ones explain them."""
    ratios, shares = probs / usual, usual
    for _ in range(100):
        shares = F.normalize(ratios * shares, p=1).mean(0)
    gain = ((ratios @ shares).log() - (ratios @ usual).log()).sum()
    return shares if scipy.special.chdtrc(len(usual) - 1, 2 * float(gain)) < _ALPHA else usual


def _probs(predicted: Distribution, temperature: float) -> Tensor:
    probs = predicted.tempered(temperature).answers().exp() + 1e-12
    place = torch.arange(probs.shape[1]) % _MOST_CLASSES
    return torch.zeros_like(probs[:, :_MOST_CLASSES]).index_add(1, place, probs)


def _entropy(probs: Tensor) -> float:
    return float(torch.special.entr(probs).sum(1).mean())


def _parts(fitted: Fitted) -> list[OfNetworks]:
    """The outermost ones, since those may keep others that never run."""
    found = list(walk(fitted, OfNetworks))
    inner = {id(each) for one in found for each in walk(one, Networks) if each is not one}
    return [one for one in found if id(one) not in inner]


def _members(networks: Networks, device: torch.device) -> Iterator[FrozenMember]:
    for index in range(networks.members):
        yield FrozenMember(networks.member(index).modules(device)[0], networks.likelihood.read)


def _watch(member: FrozenMember, x: InputBatch, hook: Callable[[str, Any, Tensor], None]) -> None:
    """Run the member. Each norm's first input goes to `hook`, as (rows, channels, places)."""
    seen = set()

    def once(name: str, layer: nn.Module, inputs: Any) -> None:
        if name not in seen and len(inputs[0]) == max(len(x), 2):
            seen.add(name)
            values = inputs[0][: len(x)].float()
            hook(name, layer, values.reshape(*values.shape[:2], -1))

    with ExitStack() as hooks:
        for name, layer in member.module.named_modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_var is not None:
                hooks.enter_context(layer.register_forward_pre_hook(partial(once, name)))
        member(x)


def _moments(
    member: FrozenMember,
    chunks: Iterator[InputBatch],
    parts: Sequence[Tensor],
    device: torch.device,
) -> Moments:
    """`parts` are (rows, classes) for each chunk, and all of a class's sum to one."""
    sums: Moments = {}

    def add(part: Tensor, name: str, layer: Any, values: Tensor) -> None:
        own = torch.stack([values.mean(2), values.square().mean(2)]).cpu().double()
        sums[name] = sums.get(name, 0) + part.T @ own

    for x, part in zip(chunks, parts, strict=True):
        _watch(member, x.to(device), partial(add, part))
    return {
        name: torch.stack([mean, (square - mean**2).clamp(min=0)]).float()
        for name, (mean, square) in sums.items()
    }


def _refitted(
    part: OfNetworks,
    moments: Sequence[Moments],
    usual: _Usual,
    chunks: Sequence[InputBatch],
    device: torch.device,
) -> OfNetworks:
    networks = part.networks
    chunks = [networks.widened(x.to(device)) for x in chunks]
    triples = zip(_members(networks, device), networks.weights, moments, strict=True)
    return part.with_statistics([_statistics(*each, usual, chunks) for each in triples])


def _statistics(
    member: FrozenMember,
    weights: dict[str, Tensor],
    moments: Moments,
    usual: _Usual,
    chunks: Sequence[InputBatch],
) -> dict[str, Tensor]:
    """New running means and variances. Each norm moves before the next sees its output."""
    rows, found = sum(map(len, chunks)), dict[str, Any]()

    def move(name: str, layer: Any, values: Tensor) -> None:
        if name not in moments:
            return
        keys = [f"{name}.{each}".lstrip(".") for each in ("running_mean", "running_var")]
        mean, variance = (weights[key].to(values) for key in keys)
        (means, variances), mix = moments[name].to(values), usual.shares.to(values)
        usual_mean = mix @ means
        usual_variance = mix @ (variances + (means - usual_mean) ** 2) + layer.eps
        new_variance, new_mean = torch.var_mean(values, (0, 2), correction=0)
        new_variance, chance = new_variance + layer.eps, 1 / len(values) + 1 / usual.rows
        spread, squares = usual_variance.sqrt(), (values - new_mean[:, None]).square().mean(2)
        step = _shrunk((new_mean - usual_mean) / spread, values.mean(2) / spread, chance)
        growth = _shrunk(
            (new_variance / usual_variance).log(), squares / new_variance, chance
        ).exp()
        mean = usual_mean + step * spread + (mean - usual_mean) * growth.sqrt()
        variance = ((variance + layer.eps) * growth - layer.eps).clamp(min=0)
        # Assigned, since a module's buffers may be the very tensors that the model stores.
        layer.running_mean = mean.to(layer.running_mean)
        layer.running_var = variance.to(layer.running_var)
        for key, new in zip(keys, (mean, variance), strict=True):
            found[key] = found.get(key, 0) + new.to(weights[key]) * len(values) / rows

    for x in chunks:
        _watch(member, x, move)
    return found


def _shrunk(change: Tensor, each_row: Tensor, chance: float) -> Tensor:
    """A change in each channel, less what sampling would explain (James and Stein 1961)."""
    noise = chance * each_row.var(0, correction=0).mean()
    return change * (1 - noise / change.square().mean().clamp(min=1e-12)).clamp(min=0)
