import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeRegressor
from support import Small
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor, methods
from dubito.methods.blend.gaussian_process import Cells
from dubito.methods.combining.sklearn_member import SklearnMember
from dubito.nets.trees import SparseTrees
from dubito.storage.records import walk

TINY = "mlp(hidden=[8])"


@pytest.fixture(params=["classification", "regression"])
def task(request, line):
    """The kind of estimator, rows on unlike scales, targets, and new rows that reach further."""
    (X, y), new = line, 2 * np.random.default_rng(1).normal(size=(60, 4))
    X, new = (rows * [1, 10, 1000, 0.01] + [0, 5, 1e6, 0] for rows in (X, new))
    if request.param == "regression":
        return Regressor, X, 10 * y + 100, new
    return Classifier, X, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])], new


@pytest.mark.parametrize(
    "method",
    [
        "ensemble(members=3)",
        "temperature(moe(experts=3, top_k=2))",
        "moe(experts=2, relax=true)",
        "swag(samples=4)",
        "ensemble(laplace, members=2)",
        "bagging(dropconnect(passes=2), members=2)",
        "concrete-dropout(passes=3)",
        "batch-ensemble(members=2)",
        "test-time-augmentation(views=3)",
    ],
)
def test_methods(agree, task, method):
    kind, X, y, new = task
    agree(kind(TINY, method, epochs=4).fit(X, y), new)


@pytest.mark.parametrize("student", [False, True])
def test_a_blend_of_every_family(agree, task, student, monkeypatch):
    monkeypatch.setattr("dubito.methods.blend.selection._NEGLIGIBLE", 0)
    kind, X, y, new = task
    estimator = kind(method=f"blend(folds=2, repeats=1, {student=})", epochs=1).fit(X[:80], y[:80])
    assert len(estimator.details_["shares"]) == (4 if kind is Classifier else 5)
    agree(estimator, np.concatenate([new, X]))


def test_a_student_is_exported_in_float64_if_float32_differs_too_much(tmp_path, line, monkeypatch):
    estimator, path = Regressor(epochs=1, validation=0.5).fit(*line), tmp_path / "m.onnx"
    rounded = dubito.export(estimator, path)
    monkeypatch.setattr("dubito.serving.export.checking._TOLERANCE", 1e-9)
    assert dubito.export(estimator, path) < 1e-9 < rounded


def test_auto_on_a_table_with_an_own_module(agree, task):
    kind, X, y, new = task
    X, new = (((rows - X.mean(0)) / X.std(0)).astype(np.float32) for rows in (X, new))
    y = y if kind is Classifier else (y - 100) / 10
    estimator = kind(lambda: Small(3 if kind is Classifier else 2), epochs=8, lr=0.05).fit(X, y)
    assert np.ptp(estimator.dubito_model_.fitted.temperature(torch.from_numpy(new)).numpy()) > 0.01
    agree(estimator, new)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_auto_on_images(agree, kind, digits):
    X, y = digits.X_train[:300].astype(np.float32), digits.y_train[:300]
    estimator = kind("lenet5", epochs=3, lr=0.01).fit(X, y if kind is Classifier else y / 3)
    new = np.concatenate([X[:20].swapaxes(2, 3), 1 - X[:20]])
    assert np.ptp(estimator.dubito_model_.fitted.temperature(torch.from_numpy(new)).numpy()) > 0.01
    agree(estimator, new)


@pytest.mark.parametrize("names", ["[zoom, contrast, noise]", "[blur, erase, crop-flip]"])
def test_views_of_images(agree, names, digits):
    X, y = digits.X_train[:200].astype(np.float32), digits.y_train[:200]
    method = f"test-time-augmentation(augmentations={names}, views=3)"
    agree(Classifier(TINY, method, epochs=1).fit(X, y), digits.X_test[:20])


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(9, 4), nn.Linear(4, 1)
        self.attend = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, x):
        return self.out(self.attend(self.embed(x)).mean(1, keepdim=True).squeeze())


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_auto_on_tokens(agree, kind):
    X = np.random.default_rng(0).integers(0, 9, (200, 5))
    estimator = kind(Tokens, epochs=1, execution="loop").fit(X, X[:, 0] > 4)
    assert estimator.method_ == "temperature(ensemble)"
    agree(estimator, X[:30])


def test_passes_share_their_weights(agree, blobs):
    def size(passes):
        estimator = Classifier("mlp(activation=gelu)", f"mc-dropout(passes={passes})", epochs=1)
        return agree(estimator.fit(*blobs), blobs[0]).stat().st_size

    assert size(8) < 1.3 * size(1)


def test_wrapped_modules_with_weights_and_noise(agree, line):
    X, y = line[0].astype(np.float32), line[1]
    torch.manual_seed(0)
    with pytest.warns(UserWarning, match="no variance"):
        estimator = dubito.wrap([nn.Linear(4, 1), Small(2)], "regression", weights=[1, 3])
    agree(estimator.calibrate(X, y), X, example=X[:1])


def test_a_threshold_between_two_floats_sends_each_its_way(agree, line):
    X, y = line
    estimator = Regressor(method=SklearnMember(DecisionTreeRegressor(max_depth=1))).fit(X, y)
    fitted, table = estimator.dubito_model_.fitted, estimator.dubito_model_.inputs
    trees = getattr(fitted, "function", None) or fitted.base.function
    low = np.float32(0.3)
    high = np.nextafter(low, np.float32(1))
    object.__setattr__(trees, "threshold", trees.threshold.double())  # As older files have it.
    trees.threshold[0] = 0.1 * float(low) + 0.9 * float(high)
    new = np.array([[low], [high]]) * table.scale.numpy() + table.mean.numpy()
    assert np.ptp(estimator.predict(new)) > 1
    agree(estimator, new)


@pytest.mark.filterwarnings("ignore:KNeighborsClassifier cannot be stored")
@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("laplace(structure=all-diagonal)", "gradient for every row"),
        (methods.Stacking([KNeighborsClassifier(), "single"]), "KNeighborsClassifier"),
    ],
)
def test_refused(digits, tmp_path, method, reason):
    estimator = Classifier(TINY, method, epochs=1).fit(digits.X_train[:99], digits.y_train[:99] % 2)
    with pytest.raises(DubitoError, match=reason):
        dubito.export(estimator, tmp_path / "m.onnx")
    assert not list(tmp_path.glob("*"))


def test_a_forest_of_many_classes(agree):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 20
    X = 0.1 * X + np.column_stack([y, y % 2])
    estimator = Classifier(method="blend(folds=2, repeats=1, others=[forest])", epochs=1)
    assert any(walk(estimator.fit(X[:240], y[:240]).dubito_model_.fitted, SparseTrees))
    agree(estimator, X[240:])


def test_a_gaussian_process_in_cells(agree, monkeypatch):
    for name, value in [("_MOST_EXACT_ROWS", 50), ("_NEAR", 48), ("_ROWS_A_CELL", 16)]:
        monkeypatch.setattr(f"dubito.methods.blend.gaussian_process.{name}", value)
    X = np.random.default_rng(0).normal(size=(180, 2))
    estimator = Regressor(method="blend(folds=2, repeats=1, others=[gaussian-process])", epochs=1)
    estimator.fit(X[:150], np.sin(X[:150]).sum(1))
    assert any(walk(estimator.dubito_model_.fitted, Cells))
    agree(estimator, X[150:])


def test_an_adapted_model(agree, digits):
    clf = dubito.Classifier("resnet20", "single", epochs=1, validation=0.5)
    faint = digits.X_test[:40] / 3
    assert (
        "norms"
        in clf.fit(digits.X_train[:200], digits.y_train[:200]).adapt(faint).details_["adaptation"]
    )
    agree(clf, faint)
