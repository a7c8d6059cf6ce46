from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import Small, assert_same_weights, planned, running
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor, methods
from dubito.core.plan import Step
from dubito.core.rows import shuffles
from dubito.core.seeds import derive
from dubito.methods.moe.network import MixtureHead, MixtureLoss
from dubito.nets.gates import ConvGate, MLPGate
from dubito.uncertainty.likelihoods.categorical import Categorical


def expert():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def gate():
    return nn.Linear(4, 3)


def slow_loss(logits, gate_logits, y, loss="ensemble", importance=0.1, top_k=None, localised=False):
    """One row at a time, in probabilities."""
    total, load = 0, 0
    for row, label in enumerate(y):
        weights = gate_logits[row].softmax(0)
        if top_k:
            weights = weights * (weights >= weights.sort().values[-top_k])
            weights = weights / weights.sum()
        right = torch.stack([own[row].softmax(0)[label] for own in logits])
        if localised:
            total, right = total - right[label % len(logits)].log(), right.detach()
        total = total - ((weights @ right).log() if loss == "ensemble" else weights @ right.log())
        load = load + weights
    spread = ((load - load.mean()) ** 2).sum() / (len(logits) - 1)
    return total / len(y) + importance * spread / load.mean() ** 2


@pytest.mark.parametrize("kind", ["ensemble", "sum"])
def test_the_losses_equal_the_slow_ones(kind):
    rng = torch.Generator().manual_seed(0)
    logits, gate_logits = torch.randn(3, 7, 4, generator=rng), torch.randn(7, 3, generator=rng)
    outputs = torch.cat([logits.transpose(0, 1), gate_logits.log_softmax(1)[..., None]], -1)
    y, likelihood = torch.arange(7) % 4, MixtureHead(Categorical(np.arange(4)))
    found = MixtureLoss(kind, 0.3, False, 0.2)(
        Step(None, y[None], outputs[None], None, likelihood, None, None)
    )
    own = sum(torch.nn.functional.cross_entropy(expert, y) for expert in logits)
    torch.testing.assert_close(
        found.mean(), slow_loss(logits, gate_logits, y, kind, 0.3) + 0.2 * own
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "sum"},
        {"top_k": 2},
        {"localised": True},
        {"schedule": "alternating"},
        {"schedule": "gate-last"},
    ],
    ids=str,
)
def test_training_equals_a_textbook_loop(blobs, options):
    plan, data = planned(*blobs, members=1, net=expert, optimizer="sgd", lr=0.1, weight_decay=0.01)
    mixture = methods.MoE(3, gate, **options).fit(plan, data)
    experts = nn.ModuleList(map(plan.architecture.build, mixture.experts.seeds))
    router, x, y = (
        mixture.gate.architecture.build(mixture.gate.seeds[0]),
        data.train.x,
        data.train.y,
    )
    options, both = dict(options), nn.ModuleList([experts, router])
    schedule = options.pop("schedule", "joint")
    turns = {"joint": [both] * 3, "alternating": [experts, router, experts]}
    optimizer = torch.optim.SGD(both.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    for epoch, learner in enumerate(turns.get(schedule, [experts] * 3 + [router] * 3)):
        both.requires_grad_(False)
        learner.requires_grad_(True)
        ungated = schedule == "gate-last" and learner is experts
        for rows in shuffles([derive(plan.seeds[0], "shuffle", epoch % 3)], 120)[0].split(32):
            optimizer.zero_grad()
            logits, weights = [net(x[rows]) for net in experts], router(x[rows]) * (not ungated)
            slow_loss(
                logits, weights, y[rows], **({"loss": "sum"} if ungated else options)
            ).backward()
            optimizer.step()
    found = [*mixture.experts.weights, *mixture.gate.weights]
    torch.testing.assert_close(found, [dict(net.state_dict()) for net in (*experts, router)])
    weights = router(x).softmax(1).detach()
    if "top_k" in options:
        weights = F.normalize(weights * (weights > weights.amin(1, keepdim=True)), 1)
    p = mixture.predict(x)
    assert_allclose(p.weights, weights.T, atol=1e-5)
    expected = sum(
        w[:, None] * net(x).softmax(1) for w, net in zip(weights.T, experts, strict=True)
    )
    assert_allclose(p.probs, expected.detach(), atol=1e-5)


def test_stacked_experts_equal_looped_ones(blobs):
    plan, data = planned(*blobs, members=1, net=Small, optimizer="sgd", lr=0.05, validation=0.2)
    stacked, looped = (
        methods.MoE().fit(running(plan, execution=e), data) for e in ("auto", "loop")
    )
    assert (stacked.experts.run.execution, looped.experts.run.execution) == ("stacked", "loop")
    assert_same_weights(stacked.experts, looped.experts)
    assert_same_weights(stacked.gate, looped.gate)


def test_sparse_routing_really_skips_experts(blobs):
    seen = []

    class Counting(Small):
        def forward(self, x):
            seen.append(len(x))
            return super().forward(x)

    model = Classifier(Counting, "moe(experts=8, top_k=2)", epochs=2, batch_size=120, validation=0)
    model.fit(*blobs)
    assert sum(seen) < 2 * 2 * 120 + 60
    model.predict(blobs[0])
    seen.clear()
    chosen = model.predict_dist(blobs[0]).weights > 0
    assert (chosen.sum(0) == 2).all()
    assert seen == [max(rows, 2) for rows in chosen.sum(1) if rows]


@pytest.mark.parametrize(
    ("net", "shape", "count"),
    [
        (ConvGate, (1, 28, 28), 14_277),
        (ConvGate, (3, 32, 32), 15_237),
        (MLPGate, (1, 28, 28), 79_205),
    ],
)
def test_gates_have_the_published_sizes(net, shape, count):
    assert sum(p.numel() for p in net(shape, 5).parameters()) == count
    assert net(shape, 5)(torch.zeros(2, *shape)).shape == (2, 5)


@pytest.mark.parametrize(
    "refinement", [methods.MCDropout(rate=0.5), methods.Laplace(prior_variance=10)]
)
def test_a_bayesian_gate_is_less_sure_than_the_same_gate_alone(blobs, refinement):
    plan, data = planned(*blobs, members=1, epochs=10, lr=0.01)
    mixture = methods.MoE(3, localised=True, gate_method=refinement).fit(plan, data)
    if isinstance(refinement, methods.Laplace):
        plain = methods.MoE(3, localised=True).fit(plan, data).gate
        assert_same_weights(plain, mixture.gate.network, 0)
    else:
        passes = mixture.gate
        weights = {name.removeprefix("net."): t for name, t in passes.weights[0].items()}
        plain = replace(passes.member(0), architecture=passes.architecture.base, weights=(weights,))
    p, x = mixture.predict(data.train.x), data.train.x
    assert p.members == 3
    assert_allclose(p.weights.T, mixture.gate.predict(x).probs)
    assert p.weights.max(0).mean() < plain.predict(x).confidence.mean()


def test_a_laplace_gates_prior_is_chosen_by_the_mixtures_validation_nll(blobs):
    plan, data = planned(*blobs, members=1, epochs=10, lr=0.01, validation=0.3)
    mixture = methods.MoE(3, localised=True, gate_method=methods.Laplace()).fit(plan, data)
    x, y = data.validation.x, data.validation.y

    def nll(variance):
        option = replace(mixture, gate=replace(mixture.gate, precision=1 / variance))
        return dubito.metrics.nll(option.predict(x), y)

    assert 1 / mixture.gate.precision == pytest.approx(min([0.1, 1, 2, 10, 100], key=nll))


def test_experts_split_a_target_with_two_branches():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 1)), rng.choice([-1, 1], 400) + 0.1 * rng.normal(size=400)
    settings = {"net": "mlp(hidden=[8])", "epochs": 40, "lr": 0.02, "patience": None}
    mixed, plain = (
        Regressor(method=m, **settings).fit(X, y).predict_dist(X) for m in ("moe", "single")
    )
    assert dubito.metrics.nll(mixed, y) < 0.2 < 1.3 < dubito.metrics.nll(plain, y)


@pytest.mark.parametrize("own_gate", ["expert", "mlp", gate])
def test_own_modules_save_and_load(blobs, tmp_path, own_gate):
    model = Classifier(Small, methods.MoE(3, own_gate), epochs=1).fit(*blobs)
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=Small, gate=gate)
    assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
    if own_gate is gate:
        with pytest.raises(DubitoError, match="gate="):
            dubito.load(tmp_path / "m", net=Small)
        with pytest.raises(DubitoError, match=r"must return \(rows, 5\)"):
            Classifier(Small, methods.MoE(5, gate)).fit(*blobs)
