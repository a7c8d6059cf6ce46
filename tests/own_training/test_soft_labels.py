import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset

import dubito
from dubito import Classifier, DubitoError

X = np.random.default_rng(0).normal(size=(1500, 3)).astype(np.float32)
SOFT = softmax(X, 1)
QUICK = {"epochs": 6, "lr": 0.05, "schedule": "cosine"}


def linear():
    return nn.Linear(3, 3)


def test_calibration_leaves_the_model_as_unsure_as_its_labels():
    clf = Classifier(linear, "temperature", **QUICK).fit(X, SOFT)
    assert abs(clf.predict_proba(X) - SOFT).mean() < 0.03
    assert abs(clf.calibrate(-X, softmax(-X, 1)).predict_proba(X) - SOFT).mean() < 0.02
    assert (clf.predict_set(X, 0.8) * SOFT).sum(1).mean() == pytest.approx(0.8, abs=0.03)


def test_columns_name_the_classes_even_one_that_is_never_likely():
    frame = pd.DataFrame(np.c_[SOFT, np.zeros(len(X))], columns=["fox", "cat", "dog", "ant"])
    clf = Classifier(lambda: nn.Linear(3, 4), "single", **QUICK | {"lr": 0.2})
    clf.fit(X, frame.astype("Float64"))
    assert clf.classes_.tolist() == ["fox", "cat", "dog", "ant"]
    assert abs(clf.predict_proba(X) - frame[clf.classes_].to_numpy()).mean() < 0.02
    reordered = frame[["ant", "cat", "dog", "fox"]]
    assert clf.score(X, reordered) == pytest.approx(SOFT.max(1).mean(), abs=0.005)
    accuracy = dubito.evaluate(clf, X, reordered).to_frame()["accuracy"][0]
    assert accuracy == pytest.approx(SOFT.max(1).mean(), abs=0.04)


@pytest.mark.parametrize("y_val", [SOFT[:50], SOFT[:50].argmax(1)])
def test_validation_rows_reach_a_users_loss_as_probabilities(y_val):
    def divergence(logits, y):
        return F.kl_div(logits.log_softmax(1), y, reduction="none").sum(1)

    clf = Classifier(linear, "single", epochs=1, loss=divergence)
    clf.fit(X, SOFT, X_val=X[:50], y_val=y_val)
    targets = torch.tensor(y_val if y_val.ndim == 2 else np.eye(3)[y_val])
    expected = divergence(torch.tensor(clf.predict_proba(X[:50])).log(), targets).mean()
    assert clf.history_["validation_loss"][0, 0] == pytest.approx(float(expected), rel=1e-4)


def test_a_dataset_may_hold_them():
    class Pairs(Dataset):
        def __len__(self):
            return 200

        def __getitem__(self, index):
            return X[index], SOFT[index]

    fits = [
        Classifier(linear, "single", epochs=1).fit(*d) for d in ([Pairs()], [X[:200], SOFT[:200]])
    ]
    np.testing.assert_allclose(*(fit.predict_proba(X) for fit in fits), atol=1e-6)


@pytest.mark.parametrize(
    "method", ["auto", "moe(experts=2)", "batch-ensemble", "shared-trunk", "bagging"]
)
def test_other_methods_learn_them(method):
    clf = Classifier(method=method, epochs=4, lr=0.01, batch_size=32).fit(X[:600], SOFT[:600])
    assert "blend" not in clf.method_
    assert abs(clf.predict_proba(X) - SOFT).mean() < 0.06


def test_rows_that_are_no_probabilities_are_refused():
    with pytest.raises(DubitoError, match=r"row 0, .* sum to 1"):
        Classifier().fit(X, SOFT * 2)
    with pytest.raises(DubitoError, match="one column of probabilities for each"):
        Classifier().fit(X, SOFT, X_val=X, y_val=softmax(X[:, :2], 1))
