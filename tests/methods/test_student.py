from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from support import planned
from tiny_backbones import sentences
from torch import nn

from dubito import Classifier, DubitoError, Regressor, methods
from dubito.core.input_spec import InputSpec
from dubito.core.rows import RowInfo, TensorRows
from dubito.engine.soap import Soap
from dubito.errors import Diverged
from dubito.methods.blend import method as blending
from dubito.methods.blend import teaching
from dubito.methods.blend.made_up_rows import made_up_rows
from dubito.methods.blend.teaching import examined
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def table(rows, seed):
    """A curve, a category, and a site whose effect no smooth function of its number gives."""
    rng, sites = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 30))
    site, x, kind = rng.integers(30, size=rows), rng.normal(size=rows), rng.choice([*"abc"], rows)
    X = pd.DataFrame({"x": x, "site": sites[0, site], "kind": kind, "flag": rng.random(rows) > 0.5})
    return X, np.sin(2 * x) + sites[1, site] + (kind == "a") + 0.2 * rng.normal(size=rows)


def with_teacher(estimator, X, y):
    teachers, student_of = [], blending.student_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blending, "student_of", lambda *a: teachers.append(a[0]) or student_of(*a))
        return estimator.fit(X, y), teachers[0]


@pytest.fixture(scope="module")
def numbers():
    return with_teacher(Regressor(), *table(600, 0))


@pytest.fixture(scope="module")
def classes():
    X, y = table(600, 0)
    return with_teacher(Classifier(), X, np.digitize(y, [0, 1]))


def test_it_predicts_a_number_as_well_as_its_teacher_and_covers(numbers):
    (model, teacher), (X, y) = numbers, table(3000, 1)
    p, wanted = model.predict_dist(X), teacher.predict(model.dubito_model_.inputs.encode(X))
    lower, upper = model.predict_interval(X)
    assert np.mean(wanted.log_prob(y) - p.log_prob(y)) < 0.03
    assert np.std(p.mean - y) < 0.27
    assert 0.87 < ((lower <= y) & (y <= upper)).mean() < 0.94
    assert spearmanr(p.epistemic, wanted.epistemic)[0] > 0.6


def test_it_predicts_classes_as_well_as_its_teacher_and_covers(classes):
    (model, teacher), (X, y) = classes, table(3000, 1)
    y = np.digitize(y, [0, 1])
    p, wanted = model.predict_dist(X), teacher.predict(model.dubito_model_.inputs.encode(X))
    assert np.mean(wanted.log_prob(y) - p.log_prob(y)) < 0.03
    assert 0.87 < model.predict_set(X)[np.arange(len(y)), y].mean() < 0.94


@pytest.mark.parametrize("task", ["numbers", "classes"])
def test_its_epistemic_doubt_grows_away_from_the_rows(task, request):
    (model, _), X = request.getfixturevalue(task), table(300, 1)[0]
    moved = (X.assign(x=X.x + np.sign(X.x) * far) for far in (0, 5, 100))
    near, beyond, far = (model.predict_dist(each).epistemic.mean() for each in moved)
    assert 1.5 * near < beyond < far / 1.5


@pytest.mark.parametrize("task", ["numbers", "classes"])
def test_one_row_gets_the_batchs_answer_by_the_quick_way(task, request, monkeypatch):
    (model, _), X = request.getfixturevalue(task), table(5, 1)[0]
    region = (
        model.predict_set if task == "classes" else lambda X: np.stack(model.predict_interval(X), 1)
    )
    calls = [region, lambda X: model.predict_dist(X).epistemic]
    expected = [call(X) for call in calls]
    for call in calls:
        call(X[:1])
    monkeypatch.setattr("dubito.model.model.Model.flagged", None)
    for call, whole in zip(calls, expected, strict=True):
        rows = (X.iloc[[row], ::-1].assign(more=1) for row in range(5))
        assert_allclose(np.concatenate([*map(call, rows)]), whole, rtol=1e-10)


@pytest.mark.parametrize("cells", [{"x": np.nan}, {"kind": "new"}, {"x": "0.5"}, {"flag": None}])
def test_an_unusual_row_takes_the_usual_way(numbers, cells, recwarn):
    model, X = numbers[0], table(2, 1)[0]
    for _ in range(2):
        model.predict_interval(X[:1])
    X = X.assign(**cells)
    expected, notes = np.stack(model.predict_interval(X))[:, :1], len(recwarn)
    assert_allclose(model.predict_interval(X[:1]), expected, rtol=1e-10)
    assert len(recwarn) == 2 * notes


def test_a_later_row_is_not_answered_as_an_ordinary_one(short_searches):
    X, y = table(200, 0)
    X["day"] = np.arange(200.0)
    model = Regressor(epochs=2).fit(X, y + X.day / 50, time="day")
    rows = X[:2].assign(day=[50.0, 400.0])
    expected = np.stack(model.predict_interval(rows), 1)
    for row in (0, 0, 1):
        assert_allclose(np.ravel(model.predict_interval(rows[row : row + 1])), expected[row], 1e-10)


def test_made_up_rows_keep_a_categorys_features_together(numbers):
    inputs, rng = numbers[0].dubito_model_.inputs, torch.Generator().manual_seed(0)
    x = inputs.encode(table(200, 0)[0])
    rows = TensorRows(x, x[:, 0], inputs.spec)
    found = made_up_rows(rows, 3000, 1000, rng)
    assert set(found[:1000, 2:5].sum(1).tolist()) == {1}
    assert set(found[:, 2:5].sum(1).tolist()) == {0, 1}
    assert torch.isin(found[:1000, 1], x[:, 1]).float().mean() > 0.95
    assert torch.isin(found[:1000, 0], x[:, 0]).float().mean() < 0.05
    assert found[:, 0].abs().max() > x[:, 0].abs().max() + 1


def test_made_up_rows_look_like_new_groups_and_later_times():
    rng, group = torch.Generator().manual_seed(0), torch.arange(400) // 20
    x = torch.stack([torch.randn(20, generator=rng)[group], torch.arange(400.0) % 20], 1)
    spec = replace(InputSpec.of(x), time_feature=1)
    found = made_up_rows(TensorRows(x, x[:, 0], spec, RowInfo(group=group)), 2000, 2000, rng)
    assert torch.isin(found[:, 0], x[:, 0]).float().mean() < 0.05
    assert 0.4 < (found[:, 1] == 19).float().mean() < 0.5


def test_held_out_scores_allow_for_what_the_student_misses():
    ones = torch.ones(1, 4000, dtype=torch.float64)
    errors = 0.5 * torch.randn(1, 4000, generator=torch.Generator().manual_seed(0)).double()
    teacher, student = (Gaussian().from_moments(means, ones) for means in (0 * ones, errors))
    assert examined(teacher, student) == pytest.approx((0.5**2 / 2, 1 / 1.25), abs=0.025)


def test_a_student_that_misses_much_is_taught_again_for_longer(line, monkeypatch):
    courses, real = [], teaching._trained
    monkeypatch.setattr(teaching, "_trained", lambda *a: courses.append(a[3]) or real(*a))
    monkeypatch.setattr(teaching, "_STEPS_A_NAT", 0)
    monkeypatch.setattr(teaching, "_FEWEST_STEPS", 6)
    Regressor(epochs=1, validation=0.5).fit(line[0], np.sin(2 * line[0][:, 0]))
    assert [course.batches * course.epochs for course in courses] == [6, 18]


def test_a_student_that_diverges_is_taught_again_more_gently(line, monkeypatch, short_searches):
    rates, real = [], teaching._trained

    def diverging_once(*arguments):
        rates.append(arguments[3].rate)
        if len(rates) == 1:
            raise Diverged("The loss is NaN.")
        return real(*arguments)

    monkeypatch.setattr(teaching, "_trained", diverging_once)
    assert Regressor(epochs=1, validation=0.5).fit(*line).score(*line) > 0.9
    assert rates[1] == pytest.approx(rates[0] / 5)


def test_a_line_with_almost_no_noise_is_learned_as_finely_as_the_teacher_knows_it(line):
    X, noise = line[0], 0.002 * np.random.default_rng(1).normal(size=200)
    y = X @ [2, -1, 0.5, 0] + noise
    model = Regressor().fit(X[:150], y[:150])
    assert np.median(abs(model.predict(X[150:]) - y[150:])) < 0.01


def test_soap_solves_an_ill_conditioned_problem_that_adam_cannot():
    rng = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=rng)).Q
    x = torch.randn(512, 8, generator=rng) * torch.logspace(0, -2.5, 8) @ turn
    wanted, errors = torch.randn(8, 3, generator=rng), []
    for soap in (True, False):
        weight = nn.Parameter(torch.zeros(8, 3))
        ours, adam = Soap([weight]), torch.optim.Adam([weight])
        for step in range(200):
            loss = (x @ (weight - wanted)).square().mean()
            adam.param_groups[0]["lr"] = rate = 0.1 * (1 - step / 200)
            if soap:
                ours.update(loss.backward, rate)
            else:
                loss.backward()
                adam.step()
                adam.zero_grad()
        errors.append(float((weight.detach() - wanted).norm()))
    assert 10 * errors[0] < errors[1]


def test_auto_makes_the_networks_that_a_checkpoint_of_format_1_holds(line):
    plan, data = planned(*line, 1, validation=0.1)
    found = methods.Auto().resolve(replace(plan, as_checkpointed=True), data)
    assert found == methods.Blend(student=True)


@pytest.mark.filterwarnings("ignore:The texts are read by")
def test_texts_get_no_student():
    X = pd.DataFrame({"n": np.sin(range(40)), "note": sentences(40)[0]})
    with pytest.raises(DubitoError, match="cannot be made up"):
        Regressor(method="blend(student=true)").fit(X, np.arange(40.0) % 7)
