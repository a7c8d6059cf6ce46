"""A default model's file, and its export, hold no row of the data."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from PIL import Image
from safetensors import safe_open
from tiny_backbones import sentences
from torch import nn

import dubito
from dubito import Classifier, Regressor
from dubito.core.privacy import cells_of, outer_bounds, quantiles
from dubito.methods.shift.novelty import FeatureBank
from dubito.nets.backbones.ngrams import NGrams
from dubito.storage.records import Record, rows_held
from dubito.use.adapt.sample import TargetSample
from dubito.use.drift.neighbours import Neighbours
from dubito.use.drift.plain import plain_features

pytestmark = [
    pytest.mark.usefixtures("short_searches"),
    pytest.mark.filterwarnings("ignore:The .* are read by"),
]
SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def numbers_in(path):
    """Every array in a model file or a graph, and every number in its JSON as one more."""
    if path.suffix == ".onnx":
        each = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
        return [array for array in each if array.dtype.kind == "f"]
    with safe_open(path, "pt") as file:
        found, loose = [file.get_tensor(key).double().numpy() for key in sorted(file.keys())], []
        json.loads(file.metadata()["content"], parse_float=lambda text: loose.append(float(text)))
    return [*found, np.array(loose)]


def holds(stored, rows):
    """Whether any of these rows stands in an array, along either axis, even in half precision."""
    rows = np.asarray(rows, float)[:, :6]
    # Runs of zeros and flags are nobody's.
    rows = rows[[len(set(row) - {0}) == len(row) > 3 for row in rows.tolist()]]
    values = np.concatenate([each.ravel() for array in stored for each in (array, array.T)])
    windows, order = sliding_window_view(values, rows.shape[1]), values[:-5].argsort()
    rising = values[order]
    for row in rows:
        slack = 1e-3 * abs(row) + 1e-6
        first, last = rising.searchsorted([row[0] - slack[0], row[0] + slack[0]])
        if (abs(windows[order[first:last]] - row) <= slack).all(1).any():
            return True
    return False


@pytest.fixture
def seen(monkeypatch):
    """Every form in which a fit looks at single rows, as (rows, features) each."""
    found = []

    def note(kind, name, rows_of):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a: found.extend(rows_of(*a)) or real(*a))

    def banked(features, *_):
        centred = features - features.mean(0)
        return features, nn.functional.normalize(centred), centred / centred.std(0, correction=0)

    note(Neighbours, "of", lambda name, view, points, *_: [points])
    note(FeatureBank, "of", banked)
    note(TargetSample, "of", lambda scored, features, points: [points])
    return found


def saved(model, tmp_path, exported=True):
    with warnings.catch_warnings(action="error"):
        model.save(tmp_path / "m")
    if not exported:
        return numbers_in(tmp_path / "m")
    dubito.export(model, tmp_path / "m.onnx")
    return numbers_in(tmp_path / "m") + numbers_in(tmp_path / "m.onnx")


def assert_no_rows(stored, model, X, seen):
    inputs = model.dubito_model_.inputs
    x = inputs.encode(next(model.dubito_model_.chunks(X)))
    forms = [x.flatten(1), x.flatten(1)[:, -6:], *seen]
    if model.dubito_model_.reference.detector:
        plain = plain_features(inputs, x) / model.dubito_model_.reference.scale
        forms += [plain, model.dubito_model_.reference.detector._whiten(plain)]
    assert not holds(
        stored, torch.cat([each[:, :6].double() for each in forms if each.shape[1] > 5])
    )


def assert_still_works(tmp_path, X, shifted):
    loaded = dubito.load(tmp_path / "m")
    assert loaded.unfamiliar(X).mean() < 0.2 < 0.8 < loaded.unfamiliar(shifted).mean()
    assert len(loaded.explain(X[:1]))
    assert loaded.estimate(X)["estimate"].notna().iloc[0]
    assert dubito.monitor(loaded, shifted).alarms
    assert "have shifted" in loaded.adapt(shifted).details_["adaptation"]


def patients(rows, seed):
    """The first row is far out in every column, and the only one of its ward."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 6)) * 10 + 50, columns=[*"abcdef"])
    X.iloc[0] = rng.uniform(150, 190, 6)
    ward = rng.integers(20, size=rows)
    y = X.a / 10 + ward % 3 + rng.normal(size=rows)
    return X.assign(ward=["lone", *(f"w{each}" for each in ward[1:])]), y.to_numpy()


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_a_tables_file(kind, seen, tmp_path):
    (X, y), (more, y_more) = patients(300, 0), patients(60, 1)
    targets = [each if kind is Regressor else each > 6 for each in (y, y_more)]
    model = kind(epochs=3).fit(X, targets[0]).calibrate(more, targets[1])
    stored, both = saved(model, tmp_path), pd.concat([X, more])
    assert_no_rows(stored, model, both, seen)
    assert not holds(stored, both.iloc[:, :6])
    values = np.concatenate([each.ravel() for each in stored])
    for cell in [*X.iloc[0, :6], *y[:1]]:
        assert not np.isclose(values, cell, 1e-7, 0).any()
    ward = model.dubito_model_.inputs.used[-1]
    assert ward.effects.values[0].any()
    assert not ward.effects.values[ward.levels.index("lone")].any()
    (outcomes,) = model.dubito_model_.outcomes
    assert outcomes.expected.unique(return_counts=True)[1].min() >= 5
    assert_still_works(tmp_path, X[1:], X[1:].assign(a=X.a + 100, b=X.b - 100))


@pytest.mark.parametrize(
    ("backbone", "beside_a_column"), [("auto", False), ("auto", True), (None, False)]
)
def test_a_file_for_texts(backbone, beside_a_column, seen, tmp_path):
    texts, y = sentences(120)
    X = pd.DataFrame({"n": np.sin(np.arange(120)), "note": texts}) if beside_a_column else texts
    model = Classifier(backbone=backbone).fit(X, y)
    assert model.dubito_model_.reference.neighbours
    assert_no_rows(saved(model, tmp_path, exported=False), model, X, seen)


def test_a_file_for_photographs(seen, tmp_path):
    rng = np.random.default_rng(0)
    X = [
        Image.fromarray(rng.integers(256, size=(3, 3, 3), dtype=np.uint8)).resize((80, 80))
        for _ in range(60)
    ]
    model = Classifier().fit(X, np.arange(60) % 2)
    assert model.method_ == "heads"
    assert_no_rows(saved(model, tmp_path, exported=False), model, X, seen)


def test_a_file_for_small_images(seen, tmp_path):
    X = np.random.default_rng(0).random((240, 1, 8, 8), np.float32)
    model = Classifier(epochs=1).fit(X, X[:, 0, 0, 0] > 0.5)
    assert "specialists" in model.method_
    assert_no_rows(saved(model, tmp_path), model, X, seen)
    assert_still_works(tmp_path, X, 3 * X)


def test_the_search_finds_a_named_process_and_saving_says_so(line, tmp_path):
    method = "blend(folds=2, repeats=1, others=[gaussian-process])"
    model = Regressor(method=method, epochs=1).fit(*line)
    for write, name in [(model.save, "m"), (lambda path: dubito.export(model, path), "m.onnx")]:
        with pytest.warns(UserWarning, match=f"{name} holds a Gaussian process's training rows"):
            write(tmp_path / name)
    assert holds(numbers_in(tmp_path / "m"), model.dubito_model_.inputs.encode(line[0][:1]))


def test_small_leaves_are_declared(line):
    method = "stacking([random-forest(n_estimators=2, min_samples_leaf={})], folds=0)"
    small, large = (Regressor(method=method.format(rows)).fit(*line) for rows in (4, 5))
    assert (len(rows_held(small.dubito_model_)), rows_held(large.dubito_model_)) == (1, [])


def test_saving_an_older_file_again_says_what_it_still_holds(tmp_path):
    file = shutil.copy(Path(__file__).parent / "stored/format-1/acting.dubito", tmp_path)
    with pytest.warns(UserWarning, match="holds some encoded training rows\\. Share"):
        dubito.load(file).save(file)


def test_a_kind_must_declare_whether_it_holds_rows():
    with pytest.raises(TypeError, match="must declare holds_rows"):
        type("New", (Record,), {"__module__": "dubito.new"}, kind="new")


def test_n_grams_of_a_single_text_leave_no_mark():
    common = ["the same words"] * 6
    each = (NGrams.of([*common, text], 16).weights for text in ("qqq", "zzzzzzz"))
    assert torch.equal(*each)


@SEEDED
@given(arrays(np.int8, st.tuples(st.integers(1, 60), st.just(3)), elements=st.integers(-3, 3)))
def test_a_cell_has_five_distinct_rows_or_all_that_there_are(values):
    points = torch.tensor(values[:, :2]).float()
    cells = cells_of(points, torch.tensor(values[:, 2]))
    distinct = [len(points[cells == cell].unique(dim=0)) for cell in range(cells.max() + 1)]
    assert min(distinct) >= min(5, len(points.unique(dim=0)))


def test_cells_join_near_rows_of_one_class():
    place, classes = torch.arange(60) % 6, torch.arange(60) // 30
    points = 10 * place[:, None] + torch.rand(60, 2, generator=torch.Generator().manual_seed(0))
    table = pd.crosstab(cells_of(points, classes).numpy(), (place + 6 * classes).numpy())
    assert table.shape == (12, 12)
    assert (table.max() == 5).all()


@SEEDED
@given(arrays(float, st.integers(1, 40), elements=st.floats(-1e12, 1e12)))
def test_bounds_hold_every_row_and_quantiles_stay_within_them(values):
    (low, high), found = outer_bounds(values), quantiles(np.sort(values), 4)
    assert low <= values.min() <= values.max() <= high
    assert high - low <= 1.3 * np.ptp(values) + 2
    assert_allclose(found, found.clip(low, high), 1e-12)
