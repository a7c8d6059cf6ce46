import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import Small, assert_same_weights, planned, running, spread_penalty
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from dubito import Classifier, DubitoError
from dubito.core import schedules
from dubito.core.callbacks import Callback
from dubito.core.plan import Clock
from dubito.core.rows import shuffles
from dubito.core.seeds import derive
from dubito.engine.loop import train
from dubito.engine.member import Member
from dubito.engine.runner import ModuleRunner
from dubito.engine.step import RowExtras, TrainStep

PATHS = pytest.mark.parametrize("execution", ["stacked", "loop"])


def plain():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def order(seed, epoch, rows):
    return shuffles([derive(seed, "shuffle", epoch)], rows)[0]


@PATHS
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("sgd", lambda *args, **options: torch.optim.SGD(*args, momentum=0.9, **options)),
    ],
)
def test_each_member_equals_a_textbook_pytorch_loop(blobs, execution, name, make):
    settings = {"lr": 0.02, "weight_decay": 0.1, "clip": 0.7, "schedule": "cosine"}
    plan, data = planned(*blobs, net=plain, optimizer=name, execution=execution, **settings)
    weights = torch.rand(3, 120, generator=torch.Generator().manual_seed(0)) * 2
    trained, x, y = train(replace(plan, row_weights=weights), data), data.train.x, data.train.y
    for seed, own, found in zip(plan.seeds, weights, trained.weights, strict=True):
        net = plan.architecture.build(seed)
        optimizer = make(net.parameters(), lr=0.02, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
        for epoch in range(3):
            for rows in order(seed, epoch, 120).split(32):
                optimizer.zero_grad()
                losses = F.cross_entropy(net(x[rows]), y[rows], reduction="none")
                (losses * own[rows]).mean().backward()
                nn.utils.clip_grad_norm_(net.parameters(), 0.7)
                optimizer.step()
                schedule.step()
        torch.testing.assert_close(found, dict(net.state_dict()))


@PATHS
def test_coupled_members_equal_one_joint_loss(blobs, execution):
    plan, data = planned(*blobs, net=plain, optimizer="sgd", lr=0.05, execution=execution)
    trained, x, y = train(replace(plan, penalty=spread_penalty), data), data.train.x, data.train.y
    nets = nn.ModuleList(map(plan.architecture.build, plan.seeds))
    optimizer = torch.optim.SGD(nets.parameters(), 0.05, momentum=0.9)
    for epoch in range(3):
        for rows in order(plan.seeds[0], epoch, 120).split(32):
            optimizer.zero_grad()
            outputs = [net(x[rows]) for net in nets]
            mean = sum(outputs) / 3
            sum(F.cross_entropy(z, y[rows]) + F.mse_loss(z, mean) for z in outputs).backward()
            optimizer.step()
    torch.testing.assert_close(trained.weights, tuple(dict(net.state_dict()) for net in nets))


def test_the_gaussian_loss_equals_torchs(line):
    plan, data = planned(*line)
    outputs, y = torch.linspace(-2, 2, 400).view(1, 200, 2), data.train.y[None]
    variance = F.softplus(outputs[..., 1]) + 1e-6
    expected = F.gaussian_nll_loss(outputs[..., 0], y, variance, full=True, reduction="none")
    torch.testing.assert_close(plan.likelihood.nll(outputs, y), expected)


@PATHS
def test_each_member_stops_alone_and_keeps_its_best_weights(blobs, execution):
    y = np.random.default_rng(0).permutation(blobs[1])
    settings = {"epochs": 60, "validation": 0.3, "patience": 3, "lr": 0.02, "execution": execution}
    plan, data = planned(blobs[0], y, members=4, net=Small, **settings)
    trained = train(plan, data)
    curves = trained.run.curves["validation_loss"]
    lengths, best = (~curves.isnan()).sum(1), curves.nan_to_num(9).min(1)
    assert len(lengths.unique()) > 1
    assert lengths.tolist() == (best.indices + 4).tolist()
    kept = plan.likelihood.nll(trained.outputs(data.validation.x), data.validation.y.expand(4, -1))
    torch.testing.assert_close(kept.mean(1), best.values)
    last = int(lengths.argmax())
    alone = train(replace(plan, seeds=plan.seeds[last : last + 1]), data)
    torch.testing.assert_close(alone.weights[0], trained.weights[last], atol=1e-4, rtol=1e-4)


def test_coupled_members_stop_together_on_their_mean_loss(blobs):
    y = np.random.default_rng(0).permutation(blobs[1])
    plan, data = planned(blobs[0], y, net=Small, epochs=60, validation=0.3, patience=3, lr=0.02)
    curves = train(replace(plan, penalty=spread_penalty), data).run.curves["validation_loss"]
    assert not curves.isnan().any()
    assert curves.shape[1] == curves.mean(0).argmin() + 4


def test_collectors_see_each_members_current_weights(blobs):
    def collect(memory, module, clock):
        memory[str(clock.step)] = module[0].weight.detach().clone()

    plan, data = planned(*blobs, net=plain, execution="stacked")
    trained = train(replace(plan, collectors=(collect,)), data)
    early = train(replace(running(plan, execution="loop"), epochs=1), data)
    for memory, end, start in zip(trained.collected, trained.weights, early.weights, strict=True):
        torch.testing.assert_close(
            [memory["4"], memory["12"]], [start["0.weight"], end["0.weight"]]
        )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_schedule_that_drops_to_zero_stops_every_member(blobs, n_jobs):
    plan, data = planned(
        *blobs, net=plain, epochs=4, n_jobs=n_jobs, schedule=lambda t: float(t < 0.5)
    )
    halted = train(plan, data)
    assert_same_weights(
        halted, train(replace(running(plan, n_jobs=1), epochs=2, schedule=lambda t: 1), data)
    )


def test_schedules():
    assert [schedules.step(epoch / 180) for epoch in (89, 90, 134, 135)] == pytest.approx(
        [1, 0.1, 0.1, 0.01]
    )
    assert [schedules.one_cycle(t) for t in (0, 0.3, 1)] == pytest.approx([0.04, 1, 0])


@pytest.mark.parametrize("rows", [33, 10])
def test_batch_norm_never_gets_a_single_row(blobs, rows):
    model = Classifier(Small, batch_size=32, validation=0, epochs=2)
    assert np.isfinite(model.fit(blobs[0][:rows], blobs[1][:rows]).history_["loss"]).all()


@PATHS
def test_a_seed_repeats_and_global_state_is_left_alone(blobs, execution):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return generators, random.getstate(), torch.get_num_threads()

    def fitted(seed):
        model = Classifier(Small, epochs=2, random_state=seed, execution=execution, device="cpu")
        return model.fit(*blobs).predict_proba(blobs[0]).tolist()

    before, first = state(), fitted(1)
    assert state() == before
    torch.rand(1)
    assert fitted(1) == first != fitted(2)
    assert fitted(None) != fitted(None)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_divergence_is_an_error(blobs, optimizer):
    with pytest.raises(DubitoError, match=r"diverged.*Lower the learning rate"):
        Classifier(lr=1e6, optimizer=optimizer).fit(*blobs)


@PATHS
def test_mixed_precision_is_close_but_not_equal(blobs, execution):
    plan, data = planned(*blobs, execution=execution)
    full = train(plan, data).outputs(data.train.x)
    mixed = train(running(plan, mixed_precision=True), data).outputs(data.train.x)
    assert 1e-5 < (full - mixed).abs().max() < 0.05


def test_progress_goes_to_standard_error(blobs, capsys):
    Classifier(method="ensemble", epochs=2, verbose=True).fit(*blobs)
    out, err = capsys.readouterr()
    assert not out
    assert "epoch 2/2  loss" in err


class Recorder(Callback):
    def __init__(self):
        self.events, self.steps = [], 0

    def run_start(self, state):
        self.events.append(state)

    def step_end(self, members):
        self.steps += members

    epoch_end = run_start

    def run_end(self):
        self.events.append("end")


def test_a_callback_hears_every_step_and_every_members_figures(blobs):
    plan, data = planned(*blobs, validation=0.2)
    trained = train(running(plan, callbacks=(heard := Recorder(),)), data)
    start, *epochs, end = heard.events
    assert (start.epochs_done, start.metrics, end) == (0, {}, "end")
    assert [state.finished for state in epochs] == [False, False, True]
    assert heard.steps == 3 * start.steps == 3 * 3 * 3
    for name, curve in trained.run.curves.items():
        torch.testing.assert_close(torch.tensor([state.metrics[name] for state in epochs]).T, curve)
    assert_same_weights(trained, train(plan, data), 0)


def test_a_step_alone_is_a_plain_update_that_reads_nothing_back(blobs):
    class NoReading(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert func is not torch.ops.aten._local_scalar_dense.default
            return func(*args, **kwargs or {})

    plan, data = planned(*blobs, members=1, net="mlp", optimizer="sgd", lr=0.1)
    module, twin = (plan.architecture.build(plan.seeds[0]) for _ in range(2))
    member = Member(0, plan.seeds[0], module, torch.Generator())
    runner = ModuleRunner(module, plan.likelihood.read, member.generator)
    step = TrainStep(plan, [member], runner, plan.seeds, lambda tensor: tensor)
    batch = next(data.train.batches([0], [len(data.train)]))
    with NoReading():
        step(batch, Clock(0, 1, 0), RowExtras())
    loss = torch.nn.functional.cross_entropy(twin(batch.x[0]), batch.y[0])
    loss.backward()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    torch.testing.assert_close(step.total[0] / len(data.train), loss)
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
