"""Each kind of fitted model as a function that can be traced."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.api.wrapping import WithSharedNoise
from dubito.core.fitted import Fitted, FittedWrapper, Pool, Tempered
from dubito.core.seeds import generator
from dubito.engine.networks import Networks
from dubito.errors import DubitoError
from dubito.exporting.functions import called, terms
from dubito.exporting.members import Members
from dubito.exporting.mixtures import Classes, Normals, Predict, doubles, joined, log, predicted
from dubito.exporting.novelty import temperatures
from dubito.likelihoods.base import VARIANCE_FLOOR, Gaussian, probit
from dubito.methods.blend.extrapolation import ExtrapolationVariance
from dubito.methods.blend.learners import Forest
from dubito.methods.blend.method import Blended
from dubito.methods.blend.mix import ClassMix, GaussianMix
from dubito.methods.combining.sklearn_member import FittedSklearn
from dubito.methods.ensembles.test_time_augmentation import AugmentedViews
from dubito.methods.laplace.linearisation import LastLayer, LinearisedBatch
from dubito.methods.laplace.method import Posterior
from dubito.methods.moe.gates import Mixture
from dubito.methods.moe.network import keep_top
from dubito.methods.moe.tempered_gate import TemperedGate
from dubito.methods.shift.shift_aware import RowTempered
from dubito.methods.weights.draws import WeightDraws

_LEAST_WEIGHT = 1e-300


def translate(fitted: Fitted) -> Predict:
    """As `fitted.predict`, or an error that says why not."""
    if (translation := _TRANSLATIONS.get(type(fitted).predict)) is None:
        raise DubitoError(
            f"A part of this model ({type(fitted).__name__}) predicts with code of its own, which "
            "cannot be exported. Serve it with dubito.load, or train with another method."
        )
    return translation(fitted)


def _networks(networks: Networks) -> Predict:
    members = Members(networks)
    return lambda x: predicted(networks.likelihood, members.outputs(x))


def _pool(pool: Pool) -> Predict:
    parts = [translate(part) for part in pool.parts]
    return lambda x: joined([part(x) for part in parts], pool.shares)


def _tempered(model: Tempered) -> Predict:
    base = translate(model.base)
    return lambda x: base(x).tempered(doubles([model.temperature]))


def _cautious(model: RowTempered) -> Predict:
    base, temperature = translate(model.base), temperatures(model.temperature)
    return lambda x: base(x).tempered(temperature(x))


def _mixture(model: Mixture) -> Predict:
    experts, gate = translate(model.experts), translate(model.gate)
    return lambda x: experts(x)._replace(weights=keep_top(gate(x).log_probs(), model.top_k).exp().T)


def _relaxed(model: TemperedGate) -> Predict:
    base, temperature = translate(model.base), temperatures(model.temperature)

    def predict(x: Tensor) -> Any:
        p = base(x)
        logs = p.weights.clamp(min=_LEAST_WEIGHT).log()
        return p._replace(weights=(logs / temperature(x)).softmax(0))

    return predict


def _blended(model: Blended) -> Predict:
    parts, mix = [translate(part) for part in model.parts], model.mix
    mixed: Any = _class_mix if isinstance(mix, ClassMix) else _gaussian_mix
    return lambda x: mixed(mix, [part(x) for part in parts])


def _class_mix(mix: ClassMix, parts: list[Classes]) -> Classes:
    pairs = list(zip(parts, mix.temperatures, strict=True))
    each = [p._replace(logs=(p.logs / (t * mix.temperature)).log_softmax(-1)) for p, t in pairs]
    logs = torch.stack([(p.log_probs() / t).log_softmax(-1) for p, t in pairs])
    probs = (Classes(doubles(mix.shares)[:, None], logs).log_probs() / mix.temperature).softmax(1)
    floored = mix.floor + (1 - int(probs.shape[1]) * mix.floor) * probs
    return joined(each, mix.shares).tilted(log(floored))


def _gaussian_mix(mix: GaussianMix, parts: list[Normals]) -> Normals:
    each = [
        p._replace(variances=(factor * p.variances + offset).clamp(min=mix.floor))
        for p, factor, offset in zip(parts, mix.factors, mix.offsets, strict=True)
    ]
    body = joined(each, mix.shares)
    mean, aleatoric, epistemic = (moment[None] for moment in body.moments())
    variance, doubt = mix.tail_factor * (aleatoric + epistemic), mix.tail_factor * epistemic
    tail = Normals(torch.ones_like(mean), mean, variance, doubt)
    return joined([body, tail], [1 - mix.tail_share, mix.tail_share])


def _fenced(model: ExtrapolationVariance) -> Predict:
    base = translate(model.base)

    def predict(x: Tensor) -> Normals:
        beyond = x.double() - x.double().maximum(model.low).minimum(model.high)
        return base(x).doubted((beyond**2 * model.slopes).sum(1))

    return predict


def _imported(model: FittedSklearn) -> Predict:
    def predict(x: Tensor) -> Any:
        outputs = called(model.function, x)
        if model.columns is not None:
            places = doubles(model.columns)[:, None] == doubles(range(model.likelihood.width))
            outputs = (outputs @ places.double()).clamp(min=model.least_probability).log()
        return predicted(model.likelihood, outputs[None])

    return predict


def _forest(model: Forest) -> Predict:
    def predict(x: Tensor) -> Normals:
        answers = len(model.trees.roots) * terms(model.trees, x)[:, :, 0].T
        mean = answers.mean(0, keepdim=True)
        variance = ((answers - mean) ** 2).mean(0, keepdim=True) + VARIANCE_FLOOR
        return Normals.of(mean, variance, cast(Gaussian, model.likelihood))

    return predict


def _posterior(model: Posterior) -> Predict:
    if not isinstance(last := model.linearisation, LastLayer):
        raise DubitoError(
            "laplace(structure=all-diagonal) takes the network's gradient for every row, which "
            "ONNX cannot. Use a structure over the last layer, such as laplace(structure=auto)."
        )
    members, likelihood = Members(model.network), model.network.likelihood
    variances = 1 / (model.curvature.spectrum + model.precision)
    rng = generator(model.network.seeds[0], "laplace")
    noise = torch.randn(model.draws, *variances.shape, generator=rng, dtype=torch.float64)
    offsets = model.curvature.rotate(noise * variances.sqrt())
    places = slice(last.place, last.place + last.count)

    def predict(x: Tensor) -> Any:
        ((features, units),) = members.watched([last.layer], x)
        if members.modules[0].get_submodule(last.layer).bias is not None:
            features = F.pad(features, (0, 1), value=1)
        logits = F.pad(units[:, last.unit : last.unit + last.count], (last.place, 0)).double()
        piece = LinearisedBatch(logits, features.double(), places)
        spread = model.curvature.spread(piece, variances)
        if isinstance(likelihood, Gaussian):
            doubt = spread[:, 0] * likelihood.scale**2
            return predicted(likelihood, members.outputs(x)).doubted(doubt)
        sampled = predicted(likelihood, piece.moved(offsets))
        closed = probit(logits, spread).log_softmax(-1)
        return sampled if model.link == "sampled" else sampled.tilted(closed)

    return predict


def _viewed(model: AugmentedViews) -> Predict:
    if other := [each.name for each in model.transforms if each.name != "noise"]:
        raise DubitoError(
            f"test-time-augmentation cannot be exported with {other[0]}, only with noise. "
            "Serve it with dubito.load, or train with augmentations=[noise]."
        )
    base, noises = translate(model.base), list[Tensor]()

    def predict(x: Tensor) -> Any:
        if not noises:  # Drawn in the run before the trace, which then takes them for constants.
            noises.extend(model.view(torch.zeros_like(x[:1]), n) for n in range(model.views))
        return joined([base(x + noise) for noise in noises])

    return predict


def _noisy(model: WithSharedNoise) -> Predict:
    base = translate(model.base)

    def predict(x: Tensor) -> Normals:
        p, bare = base(x), torch.tensor(model.bare)[:, None]
        return p._replace(variances=torch.where(bare, doubles([model.noise]), p.variances))

    return predict


# By method and not by class: a subclass is covered if, and only if, it predicts as its parent does.
_TRANSLATIONS: dict[Any, Callable[[Any], Predict]] = {
    Networks.predict: _networks,
    WeightDraws.predict: lambda draws: translate(draws.networks()),
    FittedWrapper.predict: lambda model: translate(model.base),
    Pool.predict: _pool,
    Tempered.predict: _tempered,
    RowTempered.predict: _cautious,
    Mixture.predict: _mixture,
    TemperedGate.predict: _relaxed,
    Blended.predict: _blended,
    ExtrapolationVariance.predict: _fenced,
    FittedSklearn.predict: _imported,
    Forest.predict: _forest,
    Posterior.predict: _posterior,
    AugmentedViews.predict: _viewed,
    WithSharedNoise.predict: _noisy,
}
