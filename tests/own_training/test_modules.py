import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from support import Small
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor

QUICK = {"epochs": 2, "lr": 0.02}


def probs_of(modules, X):
    with torch.no_grad():
        return torch.stack([module(torch.tensor(X)).softmax(1) for module in modules]).numpy()


def reloaded(module):
    """Through its weights alone, so nothing of dubito's can come along."""
    fresh = Small().eval()
    fresh.load_state_dict(module.state_dict())
    return fresh


@pytest.mark.parametrize(
    "method",
    [
        "ensemble",
        "batch-ensemble",
        "shared-trunk",
        "lora",
        "swag(samples=3)",
        "variational",
        "bagging",
        "adp",
    ],
)
def test_the_modules_are_the_members_and_of_the_users_class(rows, method):
    clf = Classifier(Small, method, **QUICK).fit(*rows)
    with warnings.catch_warnings(action="error"):
        modules = clf.modules()
    assert all(type(module) is Small and not module.training for module in modules)
    members = np.exp(clf.predict_dist(rows[0]).member_log_probs)
    np.testing.assert_allclose(probs_of(map(reloaded, modules), rows[0]), members, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "count", "lacking"),
    [
        ("temperature(ensemble(members=2))", 2, r"the temperature of \d"),
        ("shift-aware", 5, "rises for unfamiliar rows"),
        ("moe(experts=2)", 2, "the gate"),
        ("mc-dropout(ensemble(members=2), rate=0.3, inputs=true)", 2, "passes with dropout"),
        ("concrete-dropout", 1, "passes with dropout"),
        ("laplace", 1, "posterior"),
        ("distill", 1, "epistemic"),
    ],
)
def test_a_warning_says_what_they_lack(rows, method, count, lacking):
    clf = Classifier(Small, method, **QUICK).fit(*rows)
    with pytest.warns(UserWarning, match=lacking):
        modules = clf.modules()
    assert [type(module) for module in modules] == [Small] * count
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in modules[0].modules())
    assert (probs_of(map(reloaded, modules), rows[0]).mean(0).argmax(1) == rows[1]).mean() > 0.5


def test_the_warning_gives_what_turns_outputs_into_the_target(rows):
    X, y = rows[0], rows[0][:, 0] * 50.0 + 1000
    reg = Regressor(lambda: Small(1), "ensemble", **QUICK).fit(X, y)
    with pytest.warns(UserWarning, match="the noise variance") as caught:
        modules = reg.modules()
    scale, centre = str(caught[0].message).split("mean is ")[1].split(";")[0].split(" × output + ")
    outputs = np.mean([module(torch.tensor(X)).detach()[:, 0] for module in modules], 0)
    np.testing.assert_allclose(outputs * float(scale) + float(centre), reg.predict(X), rtol=1e-5)


def test_built_in_networks_take_the_raw_columns(rows):
    X = rows[0] * 10 + 5
    clf = Classifier(method="ensemble", **QUICK).fit(X, rows[1])
    np.testing.assert_allclose(probs_of(clf.modules(), X).mean(0), clf.predict_proba(X), atol=1e-5)
    with pytest.warns(UserWarning, match="StandardScaler"):
        Classifier(Small, "single", **QUICK).fit(pd.DataFrame(X), rows[1]).modules()


def test_the_default_for_a_table_gives_its_networks(rows):
    X = rows[0]
    reg = Regressor(method="blend(folds=2, repeats=1, others=[])", **QUICK).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="the blend's weights"):
        modules = reg.modules()
    assert [module(torch.tensor(X)).shape for module in modules] == [(150, 2)] * 2


def test_changing_them_leaves_the_model_alone(rows, tmp_path):
    net = Small()
    net[0].requires_grad_(False)
    Classifier(net, "ensemble", **QUICK).fit(*rows).save(tmp_path / "model")
    clf, twin = (dubito.load(tmp_path / "model", net=net) for _ in range(2))
    for parameter in clf.modules()[0].parameters():
        parameter.data.zero_()
    np.testing.assert_array_equal(clf.predict_proba(rows[0]), twin.predict_proba(rows[0]))


class TwoInputs(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)

    def forward(self, input1, input2):
        return super().forward(input1 * input2)


def test_one_that_takes_a_dictionary_holds_nothing_of_dubito(rows):
    X = {"input1": rows[0][:, :2], "input2": rows[0][:, 2:]}
    clf = Classifier(TwoInputs, "single", **QUICK).fit(X, rows[1])
    (module,) = clf.modules()
    probs = module(**{key: torch.tensor(x) for key, x in X.items()}).softmax(1).detach()
    np.testing.assert_allclose(probs, clf.predict_proba(X), atol=1e-6)
    assert not module._forward_pre_hooks


def test_a_model_without_networks_says_so(rows):
    with pytest.raises(DubitoError, match="no networks to give"):
        Classifier(method="heads").fit(*rows).modules()
