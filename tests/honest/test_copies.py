"""Copies among the training rows, and training rows that come back for calibration."""

import numpy as np
import pandas as pd
import pytest
import torch
from tiny_backbones import sentences
from torch.utils.data import Subset, TensorDataset

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.core.splits import joined_groups
from dubito.data.copies import TrainedRows
from dubito.data.sampling import Sampling
from dubito.methods.settings import Settings
from dubito.model.fitting import prepare
from dubito.uncertainty.likelihoods.categorical import Categorical

pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
QUICK = {"method": "single", "epochs": 1}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=[*"abcd"])
    return X, (X["a"] + rng.normal(size=rows)).to_numpy()


def data_of(X, y, **known):
    settings = Settings(**QUICK, validation=0.3)
    return prepare(settings, Categorical, X, y, sampling=Sampling(**known)).data


def test_a_table_given_three_times_is_covered_as_if_once(covered):
    X, y = table(500, 0)
    model = Regressor(method="blend(folds=3, repeats=1, others=[forest])", epochs=5)
    model.fit(pd.concat([X] * 3), np.tile(y, 3))
    assert covered(model, *table(2000, 1)) == pytest.approx(0.9, abs=0.04)
    assert model.held_out_["rmse"] == pytest.approx(1.05, abs=0.15)


@pytest.mark.parametrize("form", ["array", "ids", "names", "images", "dataset", "group", "time"])
def test_copies_stay_on_one_side_of_a_hold_out(form):
    # Each row's class is its own, so a class on both sides is a row on both sides.
    rng = np.random.default_rng(0)
    which = np.append(np.arange(60), rng.integers(60, size=60))
    X, known = table(60, 0)[0].iloc[which].reset_index(drop=True), {}
    if form in ("ids", "names"):
        tickets = rng.permutation(10**6)[:120]
        X["ticket"] = tickets if form == "ids" else [f"t{each}" for each in tickets]
    elif form in ("group", "time"):
        known = {"groups" if form == "group" else "time": np.arange(120)}
    else:
        X = X.to_numpy(np.float32).reshape((120, 4) if form == "array" else (120, 1, 2, 2))
    if form == "dataset":
        X = Subset(TensorDataset(torch.tensor(X), torch.tensor(which % 2)), range(120))
    data = data_of(X, which % 2, **known)
    sides = [rows.loaded().x.flatten(1)[:, 0].tolist() for rows in (data.train, data.validation)]
    assert min(map(len, sides)) > 10
    assert not set(sides[0]) & set(sides[1])


def test_rows_that_repeat_by_nature_are_no_copies():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(500, 3)).astype(float)
    y = X.sum(1) + rng.normal(size=500) > 3
    assert data_of(X, y).train.info.group is None
    thrice = data_of(np.tile(X, (3, 1)), np.tile(y, 3))
    assert set(thrice.train.info.group.unique(return_counts=True)[1].tolist()) == {3}
    Classifier(**QUICK).fit(X[:250], y[:250]).calibrate(X[250:], y[250:])


def test_groups_are_joined_through_their_copies():
    joined = joined_groups(torch.tensor([0, 0, 1, 2, 3, 4]), torch.tensor([0, 1, 1, 2, 3, 4]))
    assert joined.tolist() == [0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize("call", ["calibrate", "update"])
def test_training_rows_are_refused_and_nothing_changes(call, tmp_path):
    (X, y), (X_new, y_new) = table(400, 0), table(400, 1)
    Regressor(**QUICK).fit(X, y).save(tmp_path / "m")
    model = dubito.load(tmp_path / "m")
    before = model.dubito_model_
    for rows, targets in [(X, y), (X[:30], y[:30]), (X[::-1].astype("float32"), y[::-1])]:
        with pytest.raises(DubitoError, match="was trained on these rows"):
            getattr(model, call)(rows, targets)
    with pytest.raises(DubitoError, match=r"trained on about [45]\d% of"):
        getattr(model, call)(pd.concat([X, X_new]), np.append(y, y_new))
    assert model.dubito_model_ is before
    getattr(model, call)(X_new, y_new)


def test_texts_images_and_the_rows_of_an_earlier_fit_are_recognised(digits):
    first, second = table(100, 0), table(100, 1)
    further = Regressor(Regressor(**QUICK).fit(*first), **QUICK).fit(*second)
    texts, images = sentences(100), (digits[0][:100], digits[1][:100])
    models = Classifier().fit(*texts), Classifier(**QUICK).fit(*images), further, further
    for model, rows in zip(models, (texts, images, first, second), strict=True):
        with pytest.raises(DubitoError, match="was trained on"):
            model.calibrate(*rows)


def test_the_filter_says_little_of_one_row():
    trained, others = np.random.default_rng(0).integers(2**63, size=(2, 20_000), dtype=np.uint64)
    known = TrainedRows.of(trained, None, ())
    assert known.bits.nbytes == 5000
    assert np.unpackbits(known.bits).mean() == pytest.approx(1 - np.exp(-1 / 2), abs=0.01)
    assert known.share_of(trained[:1]) == 0
    assert not any(known.share_of(batch) for batch in others.reshape(-1, 50))
    assert known.share_of(np.append(trained[:2000], others[:8000])) == pytest.approx(0.2, abs=0.03)
