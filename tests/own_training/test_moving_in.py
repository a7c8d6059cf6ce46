"""A user's loss, optimiser, accumulation and callbacks, against a plain PyTorch loop."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from support import planned
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.core.rows import shuffles
from dubito.core.schedules import cosine
from dubito.core.seeds import derive


class Net(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())
        self.head = nn.Linear(8, outputs)

    def forward(self, x):
        return self.head(self.body(x))


LOSS = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 5.0]), label_smoothing=0.1, reduction="none")
RUN = {"method": "ensemble(members=3)", "epochs": 3, "batch_size": 16, "validation": 0}


def two_groups(module, kind=torch.optim.AdamW):
    body, head = module.body.parameters(), module.head.parameters()
    return kind([{"params": body, "weight_decay": 0.1}, {"params": head, "lr": 0.03}], lr=0.01)


def plain_loop(X, y, make, loss=LOSS, accumulate=1, epochs=3, clip=None, schedule=lambda _: 1):
    """Each member's weights and curve. Only its first weights and its shuffles are dubito's."""
    plan, _ = planned(X, y.argmax(1) if y.ndim == 2 else y, net=Net)
    X, y, modules, curves = torch.tensor(X), torch.tensor(y), [], []
    for seed in plan.seeds:
        module, curve = plan.architecture.build(seed), []
        optimizer, steps = make(module), 3 * -(-len(X) // (16 * accumulate))
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n, s=steps: schedule(n / s))
        for epoch in range(epochs):
            total = 0.0
            for rows in shuffles([derive(seed, "shuffle", epoch)], len(X))[0].split(
                16 * accumulate
            ):

                def closure(rows=rows, module=module):
                    module.zero_grad()
                    parts = []
                    for batch in rows.split(16):
                        part = loss(module(X[batch]), y[batch]).sum() / len(rows)
                        part.backward()
                        parts.append(part.detach())
                    if clip:
                        nn.utils.clip_grad_norm_(module.parameters(), clip)
                    return sum(parts)

                total += float(optimizer.step(closure)) * len(rows)
                rates.step()
            curve.append(total / len(X))
        modules.append(module.state_dict())
        curves.append(curve)
    return modules, np.array(curves)


def weights(estimator):
    return [module.state_dict() for module in estimator.modules()]


def assert_close(first, second, tolerance=2e-5):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("execution", ["stacked", "loop"])
def test_a_whole_set_up_equals_the_plain_loop(rows, execution):
    heard = []
    clf = Classifier(
        Net,
        **RUN,
        loss=LOSS,
        optimizer=two_groups,
        accumulate=4,
        callbacks=[heard.append, lambda event: event.epoch == 2],
        schedule="cosine",
        clip=0.5,
        execution=execution,
    ).fit(*rows)
    expected, curves = plain_loop(*rows, two_groups, LOSS, 4, epochs=2, clip=0.5, schedule=cosine)
    assert clf.execution_.startswith(execution)
    assert_close(weights(clf), expected)
    assert [(event.epoch, event.epochs, event.run) for event in heard] == [(1, 3, 0), (2, 3, 0)]
    np.testing.assert_allclose([event.metrics["loss"] for event in heard], curves.T, rtol=1e-5)
    np.testing.assert_allclose(clf.history_["loss"], curves, rtol=1e-5)


class Rebinding(torch.optim.SGD):
    """As older optimisers do, it assigns `data` anew."""

    def step(self, closure=None):
        loss = closure and closure()
        for group in self.param_groups:
            for p in group["params"]:
                p.data = p.data - group["lr"] * p.grad / p.grad.norm()
        return loss


def lbfgs(module):
    return torch.optim.LBFGS(module.parameters(), lr=0.1, max_iter=2)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (partial(two_groups, kind=torch.optim.Adafactor), "stacked"),
        (partial(two_groups, kind=Rebinding), "stacked"),
        (lambda module: torch.optim.SGD(module.head.parameters(), 0.1, 0.9), "stacked"),
        (lbfgs, "loop: the optimiser runs each member's forward pass again"),
    ],
)
def test_any_optimiser_gives_what_it_gives_alone(rows, make, path):
    clf = Classifier(Net, **RUN, loss=LOSS, optimizer=make, accumulate=2).fit(*rows)
    expected, curves = plain_loop(*rows, make, accumulate=2)
    assert clf.execution_.startswith(path)
    assert_close(weights(clf), expected, 2e-4)
    np.testing.assert_allclose(clf.history_["loss"], curves, rtol=1e-4)


def test_an_optimisers_class_takes_the_estimators_rate(rows):
    clf = Classifier(Net, **RUN, loss=LOSS, optimizer=torch.optim.Adamax, lr=0.02).fit(*rows)
    expected, _ = plain_loop(*rows, lambda module: torch.optim.Adamax(module.parameters(), 0.02))
    assert_close(weights(clf), expected)


def test_the_class_sgd_is_the_name_sgd(rows):
    fits = [
        Classifier(Net, **RUN, optimizer=o, lr=0.1).fit(*rows) for o in ("sgd", torch.optim.SGD)
    ]
    assert_close(*map(weights, fits))


def test_sparse_gradients_go_through_the_loop():
    def net():
        return nn.Sequential(nn.Embedding(6, 4, sparse=True), nn.Flatten(), nn.Linear(8, 2))

    def make(m):
        return [torch.optim.SparseAdam(m[0].parameters(), 0.1), torch.optim.Adam(m[2].parameters())]

    X = np.random.default_rng(0).integers(6, size=(200, 2))
    clf = Classifier(net, **RUN, optimizer=make).fit(X, X[:, 0] % 2)
    assert "sparse gradients" in clf.execution_
    assert clf.score(X, X[:, 0] % 2) == 1


@pytest.mark.parametrize("method", ["ensemble(members=2)", "snapshot(cycles=2)", "ncl(members=2)"])
@pytest.mark.parametrize("execution", ["auto", "graph"])
def test_accumulating_equals_one_large_batch(rows, method, execution):
    run = {"method": method, "epochs": 3, "schedule": "cosine", "execution": execution, "lr": 0.01}
    fit = partial(Classifier, lambda: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)))
    small, large = fit(**run, batch_size=10, accumulate=4), fit(**run, batch_size=40)
    weight = np.arange(150) % 3 + 1 if method.startswith("ensemble") else None
    probs = [
        each.fit(*rows, sample_weight=weight).predict_proba(rows[0]) for each in (small, large)
    ]
    np.testing.assert_allclose(*probs, atol=1e-5)
    assert small.execution_ == large.execution_


@pytest.mark.parametrize(
    "method",
    [
        "moe(experts=2)",
        "batch-ensemble",
        "shared-trunk",
        "mc-dropout(passes=3)",
        "variational",
        "adversarial",
        "adp",
    ],
)
def test_methods_that_wrap_the_network_take_the_users_parts(rows, method):
    """Parts that equal the built-in ones give the built-in result, and other parts do not."""
    run, given = {**RUN, "method": method, "epochs": 2}, set()

    def sgd(module):
        given.add(type(module))
        return torch.optim.SGD(module.parameters(), 0.05, 0.9)

    usual = Classifier(Net, **run, optimizer="sgd", lr=0.05).fit(*rows).predict_proba(rows[0])
    same, other = (
        Classifier(Net, **run, optimizer=sgd, loss=loss).fit(*rows).predict_proba(rows[0])
        for loss in (partial(F.cross_entropy, reduction="none"), LOSS)
    )
    assert given == {Net}
    np.testing.assert_allclose(same, usual, atol=2e-5)
    assert abs(other - usual).max() > 0.01


@pytest.mark.parametrize("make", [two_groups, lbfgs])
def test_a_stopped_run_resumes_to_the_same_weights(rows, tmp_path, make):
    run = {**RUN, "loss": LOSS, "optimizer": make, "accumulate": 2, "schedule": "cosine"}
    whole, heard = Classifier(Net, **run).fit(*rows), []
    Classifier(Net, **run, checkpoint=tmp_path, callbacks=[lambda e: e.epoch == 2]).fit(*rows)
    resumed = Classifier(Net, **run, checkpoint=tmp_path, callbacks=[heard.append]).fit(*rows)
    assert [event.epoch for event in heard] == [3]
    assert_close(weights(resumed), weights(whole), 0)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "loss"),
        ({"loss": None}, "loss"),
        ({"accumulate": 2}, "accumulate"),
        ({"optimizer": partial(two_groups, kind=torch.optim.Adamax)}, "your own optimizer"),
    ],
)
def test_a_checkpoint_knows_the_users_parts(rows, tmp_path, change, named):
    run = {**RUN, "epochs": 1, "loss": LOSS, "optimizer": two_groups, "checkpoint": tmp_path}
    Classifier(Net, **run).fit(*rows)
    with pytest.raises(DubitoError, match=f"differs in: {named}\\."):
        Classifier(Net, **run | change).fit(*rows)


def test_a_checkpoint_knows_a_rare_classs_weight(rows, tmp_path):
    def fit(weight):
        weights = torch.tensor([1.0, 1.0, weight])
        loss = partial(F.cross_entropy, weight=weights, reduction="none")
        y = np.where(np.arange(150) == 1, 2, rows[1] % 2)
        Classifier(Net, **RUN | {"epochs": 1}, loss=loss, checkpoint=tmp_path).fit(rows[0], y)

    fit(1.0)
    with pytest.raises(DubitoError, match="differs in: loss"):
        fit(2.0)


@pytest.mark.parametrize("method", ["boosting(members=2)", "distill(single)"])
def test_runs_that_build_on_a_stopped_one_are_made_again(rows, tmp_path, method):
    make = partial(Classifier, Net, method, epochs=3, lr=0.05)
    make(checkpoint=tmp_path, callbacks=[lambda event: event.run == 0]).fit(*rows)
    fits = make(checkpoint=tmp_path).fit(*rows), make().fit(*rows)
    np.testing.assert_allclose(*(fit.predict_proba(rows[0]) for fit in fits), atol=1e-6)


def by_shape(module):
    matrices, rest = ([p for p in module.parameters() if (p.ndim == 2) == m] for m in (1, 0))
    return [torch.optim.Muon(matrices), torch.optim.AdamW(rest)]


@pytest.mark.parametrize(
    "make", [by_shape, lbfgs, lambda m: torch.optim.Adam(m.named_parameters())]
)
def test_parameters_that_a_method_adds_are_trained(rows, make):
    clf = Classifier(Net, "distill(single)", epochs=1, optimizer=make).fit(*rows)
    student = clf.dubito_model_.fitted
    start = student.architecture.build(student.seeds[0]).head.bias
    assert not torch.equal(student.weights[0]["head.bias"], start)


def test_a_callback_hears_every_run_and_always_the_same_names(rows):
    heard = []
    Classifier(Net, "single", epochs=1, callbacks=[heard.append]).fit(*rows, time=np.arange(150))
    assert [(e.run, np.isnan(e.metrics["validation_loss"][0])) for e in heard] == [(0, 0), (1, 1)]


def test_a_callback_hears_members_stop_and_only_true_stops_the_run(rows):
    heard = []
    run = {**RUN, "epochs": 30, "validation": 0.2, "patience": 1, "lr": 0.2}
    clf = clone(Classifier(Net, **run, callbacks=[heard.append, lambda event: 17])).fit(*rows)
    assert np.isnan(clf.history_["loss"]).any()
    assert heard[-1].stopped.all()
    for name, curves in clf.history_.items():
        np.testing.assert_allclose([e.metrics[name] for e in heard], curves.T, rtol=1e-6)


def test_stopping_a_run_that_collects_weights(rows):
    run = {"epochs": 6, "callbacks": [lambda event: np.bool_(event.epoch == 2)]}
    with pytest.warns(UserWarning, match="after 2 of snapshot's 6 cycles"):
        assert len(Classifier(Net, "snapshot(cycles=6)", **run).fit(*rows).modules()) == 2
    with pytest.raises(DubitoError, match="stopped the run before swag"):
        Classifier(Net, "swag", **run).fit(*rows)


class Shaped(nn.Linear):
    def __init__(self, outputs, shape):
        super().__init__(4, outputs)
        self.shape = shape

    def forward(self, x):
        return self.shape(super().forward(x))


def bce(logits, y):
    return F.binary_cross_entropy_with_logits(logits, y.float(), reduction="none")


@pytest.mark.parametrize(
    ("kind", "outputs", "shape", "loss"),
    [
        (Classifier, 1, lambda z: z[:, 0], bce),
        (Classifier, 1, lambda z: {"logits": z}, lambda z, y: bce(z, y[:, None])),
        (Classifier, 2, lambda z: z, lambda z, y: bce(z, y).sum(1)),
        (Regressor, 1, lambda z: z[:, 0], nn.HuberLoss(reduction="none")),
        (Regressor, 2, lambda z: (z[:, 0], z[:, 1]), lambda z, y: (z[0] - y) ** 2 + z[1] ** 2),
    ],
)
def test_a_loss_gets_what_the_module_returned_and_y_unscaled(rows, kind, outputs, shape, loss):
    X, y = rows
    y = y * 3.0 + 10 if kind is Regressor else y > 0 if outputs == 1 else X[:, :2] > 0
    still = {"optimizer": lambda module: torch.optim.SGD(module.parameters(), 0), "validation": 0}
    model = kind(lambda: Shaped(outputs, shape), "single", epochs=1, loss=loss, **still).fit(X, y)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        returned = model.modules()[0](torch.tensor(X))
    returned = returned["logits"] if isinstance(returned, dict) else returned
    expected = loss(returned, torch.tensor(y).float()).mean().item()
    assert model.history_["loss"][0, 0] == pytest.approx(expected, rel=1e-5)


def test_a_variance_that_the_loss_ignores_is_measured_instead(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = 100 * X[:, 0] + rng.normal(0, 10, 1500)
    huber = {"loss": lambda outputs, y: F.huber_loss(outputs[:, 0], y, reduction="none")}
    Regressor(method="single", epochs=8, lr=0.003, **huber).fit(X, y).save(tmp_path / "model")
    std = dubito.load(tmp_path / "model").predict_dist(X).std
    assert np.ptp(std) < 1e-9
    assert 8.5 < std[0] < 13
    on = Regressor(dubito.load(tmp_path / "model"), "single", epochs=1).fit(X, y)
    assert np.ptp(on.predict_dist(X).std) > 1


def test_a_member_with_another_network_has_its_variance_measured_too(rows):
    X, y = rows[0], 20.0 * rows[0][:, 0]
    squared = {"loss": lambda outputs, y: (outputs[:, 0] - y) ** 2, "epochs": 1}
    p = Regressor(lambda: Net(1), "stacking([mlp], folds=0)", **squared).fit(X, y).predict_dist(X)
    assert p.std.mean() == pytest.approx(dubito.metrics.rmse(p, y), rel=0.5)


def test_the_default_for_a_table_keeps_to_members_that_hear_the_loss(rows):
    assert "blend" not in Classifier(loss=LOSS, epochs=1).fit(*rows).method_
    with pytest.warns(UserWarning, match="Only networks train on a loss of your own"):
        Classifier(method="blend(folds=2, others=[linear])", loss=LOSS, epochs=1).fit(*rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": nn.CrossEntropyLoss()}, "reduction='none'"),
        ({"loss": nn.CrossEntropyLoss}, "loss must be a function"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"loss": lambda outputs, y: outputs}, r"returned shape \(37, 3\)"),
        ({"loss": lambda outputs, y: outputs - y}, r"outputs of shape \(37, 3\) and y of shape"),
        ({"loss": lambda outputs, y: (outputs.argmax(1) != y).float()}, "no gradient"),
        ({"loss": nn.Bilinear(3, 1, 1)}, "The loss has parameters"),
        ({"optimizer": two_groups(Net())}, "a function that makes one for each member"),
        ({"optimizer": lambda module: two_groups(Net())}, "another module"),
        ({"optimizer": lambda module: None}, "returned a NoneType"),
        ({"optimizer": two_groups, "lr": 0.1}, "'lr' would have no effect"),
        ({"optimizer": torch.optim.Adam, "momentum": 0.5}, "for SGD alone"),
        ({"optimizer": torch.optim.LBFGS, "weight_decay": 0.1}, "cannot be made with these"),
        ({"optimizer": lambda weights: torch.optim.Adam(weights)}, "given a member's module"),
        ({"loss": lambda outputs, y: bce(outputs[:, 0], y > 0)}, "does not use output 1"),
        ({"optimizer": two_groups, "method": "hyper-ensemble"}, "weight_decay"),
        ({"optimizer": lbfgs, "execution": "stacked"}, "cannot be stacked"),
        ({"optimizer": lbfgs, "method": "ncl"}, "takes a closure"),
        ({"accumulate": 0}, "accumulate"),
        ({"callbacks": print}, "a list of functions"),
    ],
)
def test_mistakes_name_their_cure(rows, settings, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(Net, **RUN | {"validation": 0.2} | settings).fit(*rows)


def test_soft_labels_train_as_in_the_plain_loop(rows):
    X, _ = rows
    soft = torch.tensor(X[:, :3]).softmax(1).numpy()
    clf = Classifier(Net, **RUN, optimizer=two_groups, accumulate=2).fit(X, soft)
    expected, _ = plain_loop(X, soft, two_groups, partial(F.cross_entropy, reduction="none"), 2)
    assert_close(weights(clf), expected)
