"""torch's schedulers, and optimisers and losses that have modes."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.optim.lr_scheduler import (
    CosineAnnealingLR,
    LambdaLR,
    OneCycleLR,
    ReduceLROnPlateau,
    StepLR,
)

from dubito import Classifier, DubitoError, Regressor

EPOCHS, STEPS = 4, 3
RUN = {"method": "single", "epochs": EPOCHS, "batch_size": 50, "validation": 0}


def net():
    return nn.Linear(4, 3)


def watched(seen):
    class Watched(torch.optim.SGD):
        def step(self, closure=None):
            seen.append([self.param_groups[0][name] for name in ("lr", "momentum")])
            return super().step(closure)

    return lambda module: Watched(module.parameters(), lr=0.1, momentum=0.9)


def plain_rates(make, every):
    seen = []
    scheduler = make(optimizer := watched(seen)(net()))
    for step in range(1, EPOCHS * STEPS + 1):
        optimizer.step()
        if step % every == 0:
            scheduler.step()
    return seen


def halving(optimizer):
    return StepLR(optimizer, 1, 0.5)


def warming(optimizer, steps=12):
    return LambdaLR(optimizer, lambda done: done / steps)


@pytest.mark.parametrize(
    ("schedule", "plain", "every"),
    [
        (OneCycleLR, partial(OneCycleLR, max_lr=0.1, total_steps=12), 1),
        (partial(OneCycleLR, max_lr=0.5), partial(OneCycleLR, max_lr=0.5, total_steps=12), 1),
        (CosineAnnealingLR, partial(CosineAnnealingLR, T_max=4), STEPS),
        (halving, halving, STEPS),
        (lambda optimizer, steps: warming(optimizer, steps), warming, 1),
    ],
)
def test_the_rates_are_those_of_a_plain_loop(rows, schedule, plain, every):
    seen = []
    Classifier(net, **RUN, optimizer=watched(seen), schedule=schedule).fit(*rows)
    assert_allclose(seen, plain_rates(plain, every))


def test_a_cycle_of_another_length_is_stretched_to_the_run(rows):
    seen, make = [], partial(OneCycleLR, max_lr=0.1, epochs=EPOCHS, steps_per_epoch=2 * STEPS)
    Classifier(net, **RUN, optimizer=watched(seen), schedule=lambda o: make(o)).fit(*rows)
    cycle = make(optimizer := torch.optim.SGD(net().parameters(), 0.1))
    for rate, _ in seen:
        assert rate == cycle.get_last_lr()[0]
        optimizer.step(), cycle.step(), cycle.step()


def test_a_scheduler_may_come_with_its_optimiser(rows):
    seen = []

    def both(module):
        return (optimizer := watched(seen)(module)), halving(optimizer)

    Classifier(net, **RUN, optimizer=both).fit(*rows)
    assert_allclose(seen, plain_rates(halving, STEPS))


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_a_named_optimiser_follows_it_as_it_does_the_same_curve(rows, optimizer):
    settings = RUN | {"method": "ensemble(members=2)", "lr": 0.05, "weight_decay": 0.1}
    found, expected = (
        Classifier(net, **settings, optimizer=optimizer, schedule=each).fit(*rows)
        for each in (halving, lambda progress: 0.5 ** int(progress * EPOCHS + 1e-9))
    )
    assert_allclose(found.predict_proba(rows[0]), expected.predict_proba(rows[0]), atol=1e-5)


PLATEAU = partial(ReduceLROnPlateau, patience=0, threshold=0.1)


def test_a_plateau_is_that_of_the_validation_loss(rows):
    seen, settings = [], RUN | {"validation": 0.2, "epochs": 8, "patience": None}
    clf = Classifier(net, **settings, optimizer=watched(seen), schedule=PLATEAU).fit(*rows)
    scheduler = PLATEAU(optimizer := torch.optim.SGD(net().parameters(), 0.1))
    for (rate, _), loss in zip(seen[::STEPS], clf.history_["validation_loss"][0], strict=True):
        assert rate == optimizer.param_groups[0]["lr"]
        scheduler.step(loss)
    assert rate < 0.1


@pytest.mark.parametrize("schedule", [OneCycleLR, halving, PLATEAU])
def test_a_resumed_run_ends_as_it_would_have(rows, schedule, tmp_path):
    settings = RUN | {"schedule": schedule, "lr": 0.05, "epochs": 6}
    stopping = [lambda event: event.epoch == 3]
    Classifier(net, **settings, checkpoint=tmp_path, callbacks=stopping).fit(*rows)
    found, expected = (
        Classifier(net, **settings, checkpoint=c).fit(*rows) for c in (tmp_path, None)
    )
    assert_array_equal(found.predict_proba(rows[0]), expected.predict_proba(rows[0]))
    with pytest.raises(DubitoError, match="optimizer"):
        Classifier(net, **settings | {"schedule": CosineAnnealingLR}, checkpoint=tmp_path).fit(
            *rows
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": StepLR}, "cannot be made.*step_size"),
        ({"schedule": warming}, "the rate would be 0 throughout the first"),
        ({"schedule": halving(torch.optim.SGD(net().parameters()))}, "a scheduler of its own"),
        ({"schedule": OneCycleLR, "method": "swag"}, "sets the rate itself"),
    ],
)
def test_mistakes(rows, settings, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(net, **RUN | settings).fit(*rows)


@pytest.mark.parametrize("execution", ["stacked", "loop"])
def test_an_optimiser_with_modes_leaves_its_evaluation_weights(rows, execution):
    class Doubled(torch.optim.SGD):
        """Its weights are twice as large outside training."""

        doubled = False

        def train(self):
            self.scale(0.5 if self.doubled else 1)

        def eval(self):
            self.scale(2)

        def scale(self, factor):
            self.doubled = factor == 2
            for parameter in self.param_groups[0]["params"]:
                parameter.data = parameter.data * factor

    settings = RUN | {"method": "ensemble(members=2)", "execution": execution}
    doubled, plain = (
        Classifier(net, **settings, optimizer=lambda m, kind=kind: kind(m.parameters(), 0.1))
        .fit(*rows)
        .modules()[1]
        for kind in (Doubled, torch.optim.SGD)
    )
    torch.testing.assert_close(doubled.weight, 2 * plain.weight)


def test_a_loss_scores_held_out_rows_in_evaluation_mode(rows):
    class Moody(nn.CrossEntropyLoss):
        def forward(self, outputs, y):
            return super().forward(outputs, y) + 100 * self.training

    clf = Classifier(net, **RUN | {"validation": 0.2}, loss=Moody(reduction="none")).fit(*rows)
    assert clf.history_["validation_loss"].max() < 2 < 100 < clf.history_["loss"].min()


def fitted_with(loss, X):
    return Regressor(lambda: nn.Linear(4, 1), **RUN, loss=loss).fit(X, X[:, 0]).predict(X)


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("loss", [nn.MSELoss(reduction="none"), lambda o, y: ((o - y) ** 2).sum(1)])
def test_a_loss_that_would_broadcast_gets_targets_of_its_outputs_shape(rows, loss):
    expected = fitted_with(lambda outputs, y: (outputs[:, 0] - y) ** 2, rows[0])
    assert_allclose(fitted_with(loss, rows[0]), expected, atol=1e-6)


def test_a_loss_that_mixes_rows_is_refused_but_a_common_factor_is_not(rows):
    with pytest.raises(DubitoError, match="depends on other rows"):
        fitted_with(lambda outputs, y: ((outputs - y.flatten()) ** 2).mean(1), rows[0])
    found = fitted_with(lambda o, y: (o[:, 0] - y) ** 2 / y.abs().mean(), rows[0])
    assert np.isfinite(found).all()
