import copy
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tiny_backbones import sentences
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.use.explain.shapley import sampled, shapley
from dubito.use.explain.words import in_words


def by_definition(worth, players):
    """The mean gain over every order."""
    orders, gains = list(itertools.permutations(range(players))), 0
    for order in orders:
        place = np.argsort(order)
        gains += np.array([worth(place <= at) - worth(place < at) for at in place])
    return gains / len(orders)


def totals(found):
    rows = found.groupby("row")
    return (rows["prediction"].sum() + rows["baseline"].first()).to_numpy()


def test_it_equals_the_definition_on_a_small_model(line):
    X, y = line
    reg = Regressor(method="ensemble(members=2)", epochs=5).fit(X, y * X[:, 2])
    model = reg.dubito_model_
    background = (model.reference.background.rows * model.inputs.scale + model.inputs.mean).numpy()
    np.testing.assert_allclose(background.mean(0), X.mean(0), atol=0.1)

    def worth(present):
        p = reg.predict_dist(np.where(present, X[7], background))
        return np.array([p.mean.mean(), p.std.mean()])

    found = reg.explain(X[6:8]).query("row == 1")
    assert list(found)[:4] == ["row", "column", "prediction", "uncertainty"]
    assert np.allclose(found[["prediction", "uncertainty"]], by_definition(worth, 4), atol=1e-5)
    assert np.allclose(found["value"].astype(float), X[7], atol=1e-6)


def test_sampling_is_exact_for_pairs_and_close_for_more():
    rng = np.random.default_rng(0)
    x, backgrounds, w = rng.normal(size=6), rng.normal(size=(5, 6)), rng.normal(size=(6, 6))

    def value(present, places):
        z = np.where(present, x, backgrounds[places])
        return np.stack([((z @ w) * z).sum(1), np.tanh(z @ w[0])], 1)

    exact, rough = shapley(value, 6, 5, 1, 7), sampled(value, 6, 5, 40, 100)
    assert np.allclose(sampled(value, 6, 5, 1, 7).values[:, 0], exact.values[:, 0])
    assert np.allclose(rough.values, exact.values, atol=0.03)
    assert np.allclose(rough.values.sum(0), exact.values.sum(0))
    assert np.allclose(rough.baseline, exact.baseline)


def test_a_wide_table_adds_up_in_few_evaluations_whatever_the_batch(monkeypatch):
    X = np.random.default_rng(0).normal(size=(400, 20))
    reg = Regressor(method="single", epochs=30, lr=0.01).fit(X, 3 * X[:, 4] + X[:, 9])
    kind, sizes = type(reg.dubito_model_.fitted), []
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x))
    found = reg.explain(X[:10])
    assert sum(sizes) <= 10 * 1500
    assert np.allclose(totals(found), reg.predict(X[:10]), atol=1e-4)
    values = found["prediction"].to_numpy().reshape(10, 20)
    assert np.abs(values[:, 4] - 3 * X[:10, 4]).mean() < 0.4
    assert np.allclose(reg.explain(X[3:4])["prediction"], values[3], atol=1e-5)


def test_a_frames_own_columns_are_named(lender, loans, tmp_path):
    X, _ = loans(20, 1)
    lender.save(tmp_path / "model")
    found = dubito.load(tmp_path / "model").explain(X[X.columns[::-1]])
    assert list(found["column"][:4]) == ["debt", "noise", "town", "branch"]
    assert set(found["class"]) == {"yes"}
    assert np.allclose(totals(found), lender.predict_proba(X)[:, 1], atol=1e-5)
    sizes = found["prediction"].abs().groupby(found["column"]).mean()
    assert sizes["debt"] > sizes["town"] > sizes["noise"] > sizes["branch"] == 0
    assert list(found.query("column == 'town'")["value"]) == list(X["town"])


def test_of_many_classes_the_likeliest_is_explained(blobs):
    X, y = blobs
    clf = Classifier(method="single", epochs=30).fit(X, y)
    found = clf.explain(X[:6])
    assert list(found.groupby("row")["class"].first()) == list(clf.predict(X[:6]))
    assert np.allclose(totals(found), clf.predict_proba(X[:6]).max(1), atol=1e-5)


def test_the_broken_columns_are_blamed_and_not_the_one_that_they_contradict():
    rng = np.random.default_rng(0)
    size = rng.uniform(4, 9, 600)
    X = pd.DataFrame({name: size + rng.normal(0, 0.05, 600) for name in ["carat", "x", "y", "z"]})
    X["depth"], X["cut"] = rng.normal(size=600), rng.choice(["good", "fair"], 600)
    reg = Regressor(method="single", epochs=1).fit(X, size)
    odd = pd.DataFrame(
        [
            [8.5, 0, 0, 0, 0, "good"],
            [8.5, 8.5, 4.2, 8.5, 0, "good"],
            [6, 6, 6, 6, 0, "new"],
            [6, 6, 6, 6, 0, "fair"],
        ],
        columns=X.columns,
    )
    found = reg.explain(odd)
    blamed = found[found["unfamiliar"]].groupby("row")["column"].agg(list).to_dict()
    assert blamed == {0: ["x", "y", "z"], 1: ["y"], 2: ["cut"]}
    assert in_words(found.query("row == 0")).endswith("Unlike training: x = 0, y = 0, z = 0.")


def test_the_words():
    parts = pd.DataFrame({"column": ["a", "b", "c"], "prediction": [0.3, -0.08, 0.01]})
    parts = parts.assign(uncertainty=[-0.1, 0.3, 0.01], unfamiliar=False, value=[1.5, None, "x"])
    assert in_words(parts.assign(**{"class": "yes"})) == (
        "Raising the chance of yes: a = 1.5 (+30 points). Lowering it: b = (missing) (-8.0 points)."
        " Adding doubt: b."
    )


def test_each_of_several_targets_adds_up(line):
    X, y = line
    reg = Regressor(method="single", epochs=2).fit(X, pd.DataFrame({"a": y, "b": -5 * y}))
    found = reg.explain(X[:3])
    assert np.allclose(totals(found.query("target == 'b'")), reg.predict(X[:3])[:, 1], atol=1e-4)


def test_a_text_is_explained_by_its_words():
    texts, labels = sentences(60)
    clf = Classifier().fit(texts, labels)
    long = " ".join(texts[:12])
    found = clf.explain([texts[0], "", long])
    assert list(found.query("row == 0")["column"]) == texts[0].split()
    read = clf.dubito_model_.inputs.backbones["text"].part_read(long)
    assert " ".join(found.query("row == 2")["column"]) == read != long
    probs = pd.DataFrame(clf.predict_proba([texts[0], long]), columns=clf.classes_)
    classes = found.groupby("row")["class"].first()
    assert np.allclose(totals(found), [probs[c][k] for k, c in enumerate(classes)], atol=1e-4)


def test_a_text_beside_other_columns_is_one_of_them():
    texts, labels = sentences(60)
    X = pd.DataFrame({"size": np.random.default_rng(0).normal(size=60), "note": texts})
    clf = Classifier(method="single", epochs=2).fit(X, labels)
    found = clf.explain(X[:2])
    assert list(found["value"]) == list(X[:2].to_numpy().ravel())
    assert np.allclose(
        totals(found),
        clf.predict_proba(X[:2])[[0, 1], np.searchsorted(clf.classes_, found["class"][::2])],
        atol=1e-4,
    )


def test_an_image_is_explained_by_its_ninths():
    net = nn.Sequential(nn.Flatten(), nn.Linear(36, 2, bias=False))
    with torch.no_grad():
        net[1].weight.zero_()[1, 5] = 3
    X = np.random.default_rng(0).random((2, 1, 6, 6), "float32")
    clf = dubito.wrap(net, classes=[0, 1])
    found = clf.explain(X)
    assert set(found[found["prediction"].abs() > 1e-6]["column"]) == {"top right"}
    assert np.allclose(totals(found), clf.predict_proba(X)[:, 1], atol=1e-5)


def test_a_photograph_is_too(backbones):
    pixels = np.random.default_rng(0).integers(0, 255, (24, 70, 80, 3), "uint8")
    images = [*map(Image.fromarray, pixels)]
    clf = Classifier(backbone=str(backbones["images"])).fit(images, np.arange(24) % 2)
    found = clf.explain(images[:1])
    assert len(found) == 9
    assert np.allclose(totals(found), clf.predict_proba(images[:1])[:, 1], atol=1e-4)


def test_what_cannot_be_explained_says_why(lender, loans):
    X = np.random.default_rng(0).random((30, 5, 2), "float32")
    clf = Classifier(lambda: nn.Sequential(nn.Flatten(), nn.Linear(10, 2)), "single", epochs=1)
    with pytest.raises(DubitoError, match="a table, texts or images"):
        clf.fit(X, np.arange(30) % 2).explain(X)
    old, model = copy.copy(lender), lender.dubito_model_
    old.dubito_model_ = replace(model, reference=replace(model.reference, background=None))
    with pytest.raises(DubitoError, match="Fit it again"):
        old.explain(loans(3)[0])
