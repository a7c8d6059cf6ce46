import numpy as np
import pytest
from support import planned

from dubito import Regressor, methods


@pytest.mark.parametrize(
    ("method", "data", "ignored"),
    [
        ("laplace", "line", ["link", "samples"]),
        ("laplace", "blobs", []),
        ("ncl", "blobs", []),
        ("ncl(weight=1)", "blobs", ["stages"]),
        ("ncl(decay=0.5, stages=1)", "blobs", ["decay"]),
        ("adp", "blobs", ["stages"]),
        ("adp(decay=0.9)", "blobs", []),
        ("multiple-choice(k=5)", "blobs", ["warmup"]),
        ("stacking", "blobs", ["picks"]),
        ("stacking(meta=greedy)", "blobs", []),
        ("hyper-ensemble([single])", "blobs", ["trials"]),
        ("hyper-ensemble", "blobs", []),
        ("shift-aware", "blobs", ["share"]),
        ("shift-aware(train=[noise], calibrate=[])", "blobs", ["caution"]),
        ("select(on=[])", "blobs", ["caution"]),
        ("moe(gate_method=laplace)", "line", ["gate_method.samples"]),
        ("moe(gate_method=laplace(link=sampled))", "line", []),
    ],
)
def test_a_method_knows_which_options_can_have_no_effect(request, method, data, ignored):
    plan, rows = planned(*request.getfixturevalue(data))
    assert list(methods.parse(method).ignored_options(plan, rows)) == ignored


def test_images_have_stand_ins_to_train_on():
    X = np.random.default_rng(0).random((8, 1, 8, 8))
    assert not methods.ShiftAware().ignored_options(*planned(X, np.arange(8) % 2))


def test_a_fit_warns_of_those_that_were_given_however_deep(line, recwarn):
    quick = {"net": "mlp(hidden=[3])", "epochs": 1, "device": "cpu"}
    Regressor(method="ensemble(laplace, members=2)", **quick).fit(*line)
    assert not recwarn
    Regressor(method="ensemble(laplace(samples=7), members=2)", **quick).fit(*line)
    assert [str(each.message) for each in recwarn] == [
        "laplace ignores samples, since regression needs no draws. Leave it out."
    ]
