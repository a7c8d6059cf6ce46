"""Modules that take a dictionary and return an object that holds the logits."""

from collections import UserDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import Small
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import dubito
from dubito import Classifier, DubitoError, Regressor


class Reader(nn.Module):
    """Stands in for a transformer."""

    def __init__(self):
        super().__init__()
        self.words, self.drop, self.head = nn.Embedding(9, 4), nn.Dropout(0.2), nn.Linear(4, 2)

    def forward(self, ids, mask):
        words = self.drop(self.words(ids)) * mask[..., None]
        return SimpleNamespace(logits=self.head(words.sum(1) / mask.sum(1, keepdim=True)))


class Plain(Reader):
    """The same, on one tensor."""

    def forward(self, ids):
        return super().forward(ids, ids > 0).logits


class Mixed(nn.Module):
    """Takes the dictionary whole, with entries of several types."""

    def __init__(self):
        super().__init__()
        self.kinds, self.layer = nn.Embedding(3, 2), nn.Linear(4, 2)

    def forward(self, row):
        sized = self.layer(row["sizes"]) * row["flag"][:, None]
        return {"logits": sized + self.kinds(row["kind"])}


def padded(texts, more=0):
    ids = nn.functional.pad(pad_sequence(texts, batch_first=True), (0, more))
    return UserDict(ids=ids, mask=(ids > 0).long())


_rng = np.random.default_rng(0)
TEXTS = [torch.tensor(_rng.integers(1, 9, _rng.integers(1, 7))) for _ in range(300)]
X, Y = padded(TEXTS[:60]), np.array([int(text.float().mean() > 4.5) for text in TEXTS[:60]])
QUICK = {"epochs": 2, "device": "cpu"}


@pytest.fixture
def reader():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Reader().eval()


@pytest.mark.parametrize(
    "method", ["ensemble(members=2)", "laplace", "mc-dropout(passes=3)", "moe(experts=2)"]
)
def test_it_trains_as_one_tensor_does_whatever_the_padding(method, tmp_path):
    model = Classifier(Reader, method, **QUICK).fit(X, Y)
    twin = Classifier(Plain, method, **QUICK).fit(X["ids"], Y)
    assert model.execution_ == twin.execution_
    expected = twin.predict_proba(X["ids"])
    model.save(tmp_path / "m")
    model = dubito.load(tmp_path / "m", net=Reader, device="cpu")
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert_allclose(model.predict_proba(padded(TEXTS[:60], 5)), expected, atol=1e-5)
    for row in range(3):
        assert_allclose(model.predict_proba(padded([TEXTS[row]]))[0], expected[row], atol=1e-5)


def test_entries_keep_their_types(line):
    x = {"flag": line[0][:, 0] > 0, "sizes": line[0], "kind": np.arange(200, dtype="int16") % 3}
    module = Mixed()
    with torch.no_grad():
        row = {"flag": x["flag"], "sizes": x["sizes"].astype("float32"), "kind": x["kind"] + [0]}
        expected = module({key: torch.tensor(value) for key, value in row.items()})["logits"][:, 0]
    assert_allclose(dubito.wrap(module, "regression").predict(x), expected, atol=1e-5)
    model = Regressor(Mixed, "ensemble(members=2)", **QUICK).fit(x, line[1])
    shuffled = {"extra": line[1], **dict(reversed(x.items()))}
    assert_array_equal(model.predict(shuffled), model.predict(x))
    with pytest.raises(DubitoError, match=r"X\['kind'\] has fractions"):
        model.predict(x | {"kind": line[1]})


def test_datasets_of_dictionaries():
    rows = [{key: value[i].tolist() for key, value in X.items()} for i in range(60)]
    expected = Classifier(Reader, "single", **QUICK).fit(X, Y).predict_proba(X)
    labelled = [row | {"labels": label} for row, label in zip(rows, Y, strict=True)]
    for data in (labelled, DataLoader([*zip(rows, Y, strict=True)]), {**X, "label": Y}):
        model = Classifier(Reader, "single", **QUICK).fit(data)
        assert_allclose(model.predict_proba(data), expected, atol=1e-6)


def test_batches_that_are_padded_as_they_come():
    texts, y = sorted(TEXTS, key=len)[:-10] + [torch.ones(9).long()] * 10, np.arange(300) % 2
    loader = DataLoader(texts, collate_fn=padded)
    model = Classifier(Reader, "ensemble(members=2)", **QUICK).fit(loader, y)
    results = dubito.evaluate(model, loader, y)
    expected = dubito.metrics.nll(model.predict_dist(padded(texts)), y)
    assert results.to_frame().nll.item() == pytest.approx(expected)


def test_a_wrapped_module_calibrates_evaluates_and_saves(reader, tmp_path):
    model = dubito.wrap(reader, device="cpu")
    assert_allclose(model.predict_proba(X), reader(**X).logits.softmax(1).detach(), atol=1e-6)
    before = dubito.evaluate(model, X, Y, ood=padded(TEXTS[60:], 2)).to_frame().nll[0]
    model.calibrate(X, Y).save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=Reader, device="cpu")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert dubito.evaluate(loaded, X, Y).to_frame().nll.item() < before


def test_laplace_without_training(reader, tmp_path):
    settings = {"method": "laplace(prior_variance=2)", "epochs": 0, "validation": 0}
    model = Classifier(dubito.wrap(reader), **settings).fit(X, Y)
    with torch.no_grad():
        features = (reader.words(X["ids"]) * X["mask"][..., None]).sum(1) / X["mask"].sum(1)[
            :, None
        ]
        logits = reader.head(features).double()
    features, p = nn.functional.pad(features, (0, 1), value=1).double(), logits.softmax(1)
    jacobians = torch.stack([torch.kron(torch.eye(2), row[None]) for row in features])
    hessians = p.diag_embed() - p[:, :, None] * p[:, None]
    covariance = ((jacobians.mT @ hessians @ jacobians).sum(0) + torch.eye(10) / 2).inverse()
    variances = (jacobians @ covariance @ jacobians.mT).diagonal(0, 1, 2)
    expected = (logits / (1 + np.pi / 8 * variances).sqrt()).softmax(1)
    model.save(tmp_path / "m")
    direct = Classifier(reader.requires_grad_(False), pretrained=True, **settings).fit(X, Y)
    for each in (model, dubito.load(tmp_path / "m", net=Reader), direct):
        assert_allclose(each.predict_proba(padded(TEXTS[:60], 1)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"net": "mlp"}, X, "only your own module"),
        ({}, {"ids": X["ids"], "masks": X["mask"]}, "forward takes 'ids', 'mask'"),
        ({}, {**X, "text": ["a"] * 60}, r"X\['text'\] is not an array of numbers"),
        ({}, {**X, "mask": X["mask"][1:]}, "ids has 60, mask has 59"),
        ({}, {**X, "ids": [text.tolist() for text in TEXTS[:60]]}, "Pad or trim"),
        ({}, {**X, "ids": X["ids"] + 9}, "fails on a dictionary"),
        ({}, {}, "no entry"),
        ({"method": "overall-diversity"}, X, "not a dictionary"),
        ({"method": "stacking([single, linear])"}, X, "not a dictionary"),
        ({"epochs": 0}, X, "1 or more"),
        ({"epochs": 0, "pretrained": True, "method": "swag"}, X, "swag needs training"),
    ],
)
def test_mistakes_are_named(settings, x, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(**{"net": Reader, "method": "single", **QUICK, **settings}).fit(x, Y)


def test_a_model_takes_the_kind_of_input_that_it_trained_on(blobs):
    with pytest.raises(DubitoError, match="lacks 'ids', 'mask'"):
        Classifier(Reader, "single", **QUICK).fit(X, Y).predict(X["ids"])
    with pytest.raises(DubitoError, match="X is a dictionary"):
        Classifier(Small, "single", **QUICK).fit(*blobs).predict(X)


@pytest.mark.parametrize("method", ["laplace(structure=all-diagonal)", "moe(experts=3, top_k=2)"])
def test_methods_that_pick_rows_apart(method):
    model = Classifier(Reader, method, **QUICK).fit(X, Y)
    twin = Classifier(Plain, method, **QUICK).fit(X["ids"], Y)
    assert_allclose(model.predict_proba(X), twin.predict_proba(X["ids"]), atol=1e-5)


def test_an_augmentation_gets_the_entries_by_name():
    def swap_two_words(ids):
        return torch.where(ids == 1, 2, ids)

    def augment(batch, generator):
        return {"ids": swap_two_words(batch["ids"]), "mask": batch["mask"]}

    model = Classifier(Reader, "ensemble(members=2)", augment=augment, **QUICK).fit(X, Y)
    twin = Classifier(Plain, "ensemble(members=2)", augment=lambda x, _: swap_two_words(x), **QUICK)
    assert model.execution_.startswith("stacked")
    assert_allclose(
        model.predict_proba(X), twin.fit(X["ids"], Y).predict_proba(X["ids"]), atol=1e-5
    )


def test_batches_that_are_mostly_padded_to_one_limit():
    lengths = [5] * 12 + [20 if row % 4 == 0 else 5 + row % 7 for row in range(148)]
    loader = DataLoader([torch.ones(length).long() for length in lengths], collate_fn=padded)
    model = Classifier(Reader, "ensemble(members=3)", **QUICK).fit(loader, np.arange(160) % 2)
    assert model.execution_ == "loop: the members' batches differ in shape"
