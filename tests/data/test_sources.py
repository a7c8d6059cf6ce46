import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import Small
from torch.utils import data

from dubito import Classifier, DubitoError, Regressor
from dubito.data.sources import open_source


class Pairs(data.Dataset):
    def __init__(self, X, y, noise=0.0):
        self.X, self.y, self.noise, self.reads = X, y, noise, 0

    def __len__(self):
        return len(self.X)

    def __getitem__(self, row):
        self.reads += 1
        return self.X[row] + self.noise * np.random.normal(), self.y[row]


class Flowing(data.IterableDataset):
    def __init__(self, X, y, rng=None):
        self.X, self.y, self.rng = X, y, rng

    def __iter__(self):
        rows = self.rng.permutation(len(self.X)) if self.rng else range(len(self.X))
        return ((self.X[row], self.y[row]) for row in rows)


def tensors(X, y):
    return data.TensorDataset(torch.tensor(X), torch.tensor(y))


FORMS = {
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "tensors": lambda X, y: (torch.tensor(X, requires_grad=True), torch.tensor(y)),
    "frame": lambda X, y: (pd.DataFrame(X, columns=[*"abcd"]).convert_dtypes(), pd.Series(y)),
    "sparse": lambda X, y: (sparse.csr_array(X), y),
    "tensor-dataset": lambda X, y: (tensors(X, y),),
    "subset": lambda X, y: (
        data.Subset(tensors(X[::-1].copy(), y[::-1].copy()), range(119, -1, -1)),
    ),
    "dataset": lambda X, y: (Pairs(X, y),),
    "loader": lambda X, y: (data.DataLoader(Pairs(X, y), 7, shuffle=True),),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_arrays_result(blobs, form):
    expected = Classifier(method="ensemble", epochs=2).fit(*blobs).predict_proba(blobs[0])
    given = FORMS[form](*blobs)
    assert_allclose(
        Classifier(method="ensemble", epochs=2).fit(*given).predict_proba(given[0]),
        expected,
        atol=1e-5,
    )


def test_a_dataset_is_read_anew_each_epoch_and_its_draws_follow_the_seed(blobs):
    def fit(workers):
        pairs = Pairs(*blobs, noise=0.5)
        model = Classifier(method="ensemble", epochs=3, validation=0).fit(
            data.DataLoader(pairs, num_workers=workers)
        )
        return model.predict_proba(blobs[0]), pairs.reads

    (alone, reads), (helped, _) = fit(0), fit(1)
    assert reads >= 5 * 3 * 120
    assert_allclose(helped, alone)


def test_an_iterable_dataset_trains_through_small_windows(line, monkeypatch):
    monkeypatch.setattr("dubito.data.streamed._WINDOW_BYTES", 1000)
    model = Regressor(method="ensemble", epochs=10).fit(Flowing(*line))
    assert model.score(*line) > 0.9
    assert_allclose(model.predict_dist(Flowing(*line)).mean, model.predict(line[0]), atol=1e-6)


def test_an_iterable_that_shuffles_cannot_leak_validation_rows(blobs):
    shuffling = Flowing(*blobs, np.random.default_rng(0))
    with pytest.raises(DubitoError, match="same order"):
        Classifier(method="ensemble", epochs=1).fit(shuffling)
    assert Classifier(method="ensemble", epochs=5, validation=0).fit(shuffling).score(*blobs) > 0.9


def test_images_in_every_layout(digits):
    pixels, y = (digits.X_train[:60] * 255).astype(np.uint8), digits.y_train[:60]
    layouts = [pixels / 255, pixels, pixels.transpose(0, 2, 3, 1), torch.tensor(pixels[:, 0])]
    results = [
        Classifier(method="ensemble", epochs=1).fit(X, y).predict_proba(pixels) for X in layouts
    ]
    assert_allclose(results, [results[0]] * 4, atol=1e-5)
    with pytest.raises(DubitoError, match="Divide by 255"):
        Classifier(method="ensemble", epochs=1).fit(pixels, y).predict(pixels.astype(float))


def test_columns_are_matched_by_name(blobs):
    frame = pd.DataFrame(blobs[0], columns=[*"abcd"])
    model = Classifier(method="ensemble", epochs=1).fit(frame, blobs[1])
    reordered = frame[[*"dcba"]].assign(note="text")
    assert_allclose(model.predict_proba(reordered), model.predict_proba(frame))
    with pytest.raises(DubitoError, match="lacks the column 'c'"):
        model.predict(frame.drop(columns="c"))


def test_a_module_of_ones_own_takes_only_numbers(blobs):
    frame = pd.DataFrame(blobs[0], columns=[*"abcd"])
    model = Classifier(Small, epochs=1).fit(frame, blobs[1])
    with pytest.raises(DubitoError, match="column 'd' is not numeric"):
        model.fit(frame.assign(d="text"), blobs[1])
    with pytest.raises(DubitoError, match=r"NaN \(row 5, column 'b'\)"):
        model.predict(frame.assign(b=frame.b.mask(frame.index == 5)))


def test_a_large_offset_loses_no_precision(blobs):
    expected = Classifier(method="ensemble", epochs=1).fit(*blobs).predict_proba(blobs[0])
    X = blobs[0] + 1e9
    assert_allclose(
        Classifier(method="ensemble", epochs=1).fit(X, blobs[1]).predict_proba(X),
        expected,
        atol=1e-4,
    )


class Numbered(torch.utils.data.IterableDataset):
    span = range(120)

    def __iter__(self):
        return ((torch.tensor([row / 60, row % 7.0]), row % 2) for row in self.span)


def shard(worker):
    torch.utils.data.get_worker_info().dataset.span = range(60 * worker, 60 * worker + 60)


def test_a_loaders_workers_give_the_rows_that_it_gives_in_its_order():
    loader = torch.utils.data.DataLoader(Numbered(), 16, num_workers=2, worker_init_fn=shard)
    read = np.concatenate([x for x, _ in open_source(loader).chunks()])
    assert_array_equal(read, torch.cat([x for x, _ in loader]))
    assert len(read) == 120
    with pytest.warns(UserWarning, match="workers give the same rows"):
        list(open_source(torch.utils.data.DataLoader(Numbered(), 16, num_workers=2)).chunks())


class Opened(torch.utils.data.Dataset):
    offset = 0

    def __len__(self):
        return 4

    def __getitem__(self, row):
        return torch.tensor([row + self.offset])


def open_in_worker(worker):
    torch.utils.data.get_worker_info().dataset.offset = 10


def test_a_workers_start_reaches_the_users_own_dataset():
    loader = torch.utils.data.DataLoader(Opened(), num_workers=1, worker_init_fn=open_in_worker)
    assert next(open_source(loader).chunks())[0].ravel().tolist() == [10, 11, 12, 13]


@pytest.mark.parametrize("own", [False, True])
def test_one_image_of_a_reversed_array(own):
    X, y = np.random.default_rng(0).random((9, 1, 2, 2), np.float32), np.arange(9) % 3
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 3)) if own else "mlp"
    model = Classifier(net, "single", epochs=1, validation=0).fit(X[::-1], y[::-1])
    np.testing.assert_array_equal(model.predict_proba(X[::-1][:1]), model.predict_proba(X[-1:]))
