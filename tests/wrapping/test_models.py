"""The kinds of model that `wrap` takes, and the forms that their rows come in."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars
import pytest
import scipy
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tiny_backbones import STRANGE, pictures, sentences

import dubito
from dubito import DubitoError, Prediction, metrics


def boosters(library):
    if library == "lightgbm":
        return lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, {"verbose": -1, "n_jobs": 1}
    module = pytest.importorskip(library)
    if library == "xgboost":
        return module.XGBRegressor, module.XGBClassifier, {"enable_categorical": True}
    quiet = {"verbose": 0, "allow_writing_files": False, "cat_features": ["home town"]}
    return module.CatBoostRegressor, module.CatBoostClassifier, quiet


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_boosted_trees_get_their_categories_in_any_container(library, task, rents, tmp_path):
    X, y = rents(700)
    X = X.astype({"town": "category"}).rename(columns={"town": "home town"})
    for_numbers, for_classes, settings = boosters(library)
    kind, y = (for_numbers, y) if task == "regression" else (for_classes, 1 * (y > 165))
    model = kind(n_estimators=20, **settings).fit(X[:300], y[:300])
    dubito.wrap(model).calibrate(X[300:].assign(note="a"), y[300:]).save(tmp_path / "m")
    wrapped = dubito.load(tmp_path / "m", net=model)
    rows = X[X["home town"] == "Oslo"][:20].reset_index(drop=True)
    table = wrapped.predict_table(rows)
    if task == "regression":
        assert_allclose(table["prediction"], model.predict(rows), rtol=1e-6)
    pd.testing.assert_frame_equal(
        wrapped.predict_table(rows.iloc[:, ::-1].to_dict("records")), table
    )
    parts = wrapped.explain(rows[:1])
    whole = table["prediction" if task == "regression" else "p_1"][0]
    assert parts["prediction"].sum() + parts["baseline"][0] == pytest.approx(whole, abs=1e-4)


def test_a_linear_models_explanation_is_its_closed_form(reg, line_model, rents):
    X = pd.DataFrame({"size": [4.5], "age": [2.0], "town": ["Oslo"]})
    usual, slopes = rents(1500, 1)[0], line_model[-1].coef_
    expected = [
        slopes[3] * (4.5 - usual["size"].mean()),
        slopes[4] * (2 - usual["age"].mean()),
        slopes[2] - slopes[:3] @ usual["town"].value_counts(normalize=True).sort_index(),
    ]
    parts = reg.explain(X)
    assert_allclose(parts["prediction"], expected, atol=0.7)
    assert parts["uncertainty"].argmax() == 0


def test_monitor_names_the_column_and_the_reports_are_written(reg, clf, rents, defaults, tmp_path):
    X, y = rents(400, 3)
    assert not dubito.monitor(reg, X, y).alarms
    (alarms,) = dubito.monitor(reg, X[X["size"] > 3]).alarms.values()
    assert any("'size' has drifted" in alarm and "by +20" in alarm for alarm in alarms)
    assert reg.unfamiliar(X.assign(age=9)).all()
    for model, rows in (reg, (X, y)), (clf, defaults(200, 3)[:2]):
        dubito.evaluate(model, *rows).to_html(tmp_path / "report.html")
        assert "Raising the" in (tmp_path / "report.html").read_text(encoding="utf-8")


FORMS = {
    "array": (np.asarray, np.ndarray),
    "frame": (pd.DataFrame, pd.DataFrame),
    "polars": (polars.DataFrame, polars.DataFrame),
    "tensor": (lambda X: torch.tensor(X, dtype=torch.float32), torch.Tensor),
    "sparse": (scipy.sparse.csr_matrix, scipy.sparse.csr_matrix),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_function_always_gets_the_container_that_it_was_calibrated_on(form, line, tmp_path):
    (X, y), (convert, kind) = line, FORMS[form]

    def function(rows):
        assert type(rows) is kind
        assert form != "tensor" or rows.dtype == torch.float32
        return np.asarray(rows.toarray() if form == "sparse" else rows, float) @ [2, -1, 0, 0]

    model = dubito.wrap(function, "regression")
    assert_allclose(model.predict(convert(X)), X @ [2, -1, 0, 0], atol=1e-6)
    model.calibrate(convert(X), y).save(tmp_path / "m")
    parts = dubito.load(tmp_path / "m", function).explain(convert(X[:1]))
    assert_allclose(parts["prediction"], (X[0] - X.mean(0)) * [2, -1, 0, 0], atol=0.15)


def test_records_scores_and_renamed_classes(defaults):
    X, y, _ = defaults(900)
    rows, codes = X.to_dict("records"), 1 * (y == "yes")
    scorer = make_pipeline(DictVectorizer(sparse=False), LinearSVC()).fit(rows[:400], codes[:400])
    model = dubito.wrap(scorer, classes=["no", "yes"]).calibrate(rows[400:], y[400:])
    order = scorer.decision_function(rows).argsort()
    assert (np.diff(model.predict_proba(X)[order, 1]) >= 0).all()
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(codes.mean(), abs=0.03)


@pytest.mark.parametrize("in_a_table", [False, True])
def test_a_pipeline_on_texts_notices_another_topic(in_a_table, tmp_path):
    texts, y = sentences(400)
    reader = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[:100], y[:100])
    rng = np.random.default_rng(0)
    other = [" ".join(rng.choice(STRANGE, 5)) for _ in range(100)]

    def given(rows):
        return (
            pd.DataFrame({"body": rows, "stars": np.arange(len(rows)) % 5}) if in_a_table else rows
        )

    own = (lambda X: reader.predict_proba(X["body"])) if in_a_table else reader
    dubito.wrap(own).calibrate(given(texts[100:300]), y[100:300]).save(tmp_path / "m")
    model = dubito.load(tmp_path / "m", net=own)
    assert model.score(given(texts[300:]), y[300:]) > 0.95
    assert not dubito.monitor(model, given(texts[300:])).alarms
    assert dubito.monitor(model, given(other)).alarms
    parts = model.explain(given(["we saw some rain today"]))
    assert parts["column"][parts["prediction"].argmax()] == ("body" if in_a_table else "rain")


@pytest.mark.parametrize("as_array", [False, True])
def test_a_function_of_images(as_array, tmp_path):
    images, y = pictures(60)
    images = np.stack([each.resize((9, 9)) for each in images]) if as_array else images

    def by_colour(rows):
        assert rows.dtype == np.uint8 if as_array else isinstance(rows[0], Image.Image)
        return scipy.special.softmax([np.mean(row, (0, 1))[::-1] / 50 for row in rows], 1)

    dubito.wrap(by_colour).calibrate(images, y).save(tmp_path / "m")
    model = dubito.load(tmp_path / "m", by_colour)
    assert_array_equal(model.predict(images), y)
    parts = model.explain(images[:1])
    whole = parts["prediction"].sum() + parts["baseline"][0]
    assert whole == pytest.approx(model.predict_proba(images[:1]).max())


def test_the_file_holds_no_code_and_no_row_and_another_model_is_noticed(
    reg, line_model, rents, tmp_path
):
    X, y = rents(1500, 1)
    reg.save(file := tmp_path / "m")
    content = file.read_bytes()
    assert b"sklearn" not in content
    for values in (X["size"], X["age"], y):
        assert not any(
            repr(v).encode() in content or np.float64(v).tobytes() in content
            for v in values.tolist()
        )
    expected = reg.predict_table(X[:50])
    again = pickle.loads(pickle.dumps(line_model))
    for twin in (dubito.load(file, net=again), pickle.loads(pickle.dumps(reg))):
        pd.testing.assert_frame_equal(twin.predict_table(X[:50]), expected)
    with pytest.raises(DubitoError, match=r"1 model of your own \(Pipeline\).*net="):
        dubito.load(file)
    for other in (
        clone(line_model).fit(*rents(500, 9)),
        LinearRegression().fit([[0], [1]], [0, 1]),
    ):
        with pytest.raises(DubitoError, match="predicts otherwise"):
            dubito.load(file, net=other)


def test_a_model_with_no_steady_answer_says_that_it_cannot_be_recognised(line, tmp_path):
    def noisy(X, rng=np.random.default_rng(0)):  # noqa: B008
        return X[:, 0] + rng.normal(size=len(X))

    dubito.wrap(noisy, "regression").calibrate(*line).save(tmp_path / "m")
    with pytest.warns(UserWarning, match="cannot tell whether"):
        dubito.load(tmp_path / "m", noisy)


def test_evaluate_scores_predictions_and_bare_classifiers(clf, balanced_model, defaults):
    X, y, _ = defaults(300, 4)
    p = Prediction.from_probs(balanced_model.predict_proba(X), classes=["no", "yes"])
    for found in (dubito.evaluate(p, y), dubito.evaluate(p, y=y), dubito.evaluate(p, X, y)):
        assert found.to_frame()["nll"].item() == pytest.approx(metrics.nll(p, y))
    each = {"saved": p, "bare": balanced_model, "calibrated": clf}
    saved, bare, calibrated = dubito.evaluate(each, X, y).to_frame()["nll"]
    assert saved == pytest.approx(bare)
    assert calibrated < 0.7 * bare
    numbers = dubito.evaluate(Prediction.from_gaussians([0, 0], 1), [3, -3])
    assert numbers.to_frame()["rmse"].item() == 3
    assert "<figure>" in numbers._page()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: dubito.wrap(), "either a model or the columns"),
        (lambda m, X, y: dubito.wrap(LinearRegression), "the class LinearRegression"),
        (lambda m, X, y: dubito.wrap(clone(m)), "Pipeline is not fitted"),
        (lambda m, X, y: dubito.wrap(m).predict_dist(X), "Call calibrate"),
        (lambda m, X, y: dubito.wrap(m).predict_table(X), "Call calibrate"),
        (lambda m, X, y: dubito.wrap(m).predict_interval(X), "Calibrate it"),
        (lambda m, X, y: dubito.wrap(m).fit(X, y), "Call calibrate, not fit"),
        (lambda m, X, y: dubito.wrap(m).calibrate(X[:3], y[:3]), "given 3 rows"),
        (lambda m, X, y: dubito.wrap(m).calibrate(X[["size"]], y), "Pipeline failed on these rows"),
        (lambda m, X, y: dubito.wrap(m.predict).calibrate(X, y), "task='regression'"),
        (lambda m, X, y: dubito.wrap(m.predict).calibrate(X, y > 160), "lies between 0 and 1"),
        (lambda m, X, y: dubito.wrap(lambda X: [1], "regression").calibrate(X, y), r"shape \(1,\)"),
        (lambda m, X, y: dubito.wrap(lambda X: y * np.nan, "regression").predict(X), "NaN"),
        (
            lambda m, X, y: dubito.wrap(lambda X: X.iloc[:, :2], "regression").predict(X),
            "2 numbers",
        ),
        (lambda m, X, y: dubito.evaluate(m, X, y), r"dubito.wrap\(model\).calibrate"),
        (lambda m, X, y: dubito.monitor(m, X), r"dubito.wrap\(model\).calibrate"),
        (lambda m, X, y: dubito.wrap(m).calibrate(X, y).adapt(X), "predicts with other code"),
        (lambda m, X, y: dubito.export(dubito.wrap(m).calibrate(X, y), "m.onnx"), "other code"),
    ],
)
def test_a_mistake_names_its_cure(call, message, line_model, rents):
    with pytest.raises(DubitoError, match=message):
        call(line_model, *rents(30))


def test_a_series_that_comes_back_by_group_is_put_in_order(line_model, rents):
    def by_town(X):
        return pd.concat(pd.Series(line_model.predict(p), p.index) for _, p in X.groupby("town"))

    X, y = rents(200, 1)
    X = X.sample(frac=1, random_state=0)
    reg = dubito.wrap(by_town, "regression")
    assert_allclose(reg.predict(X), line_model.predict(X))
    assert_allclose(reg.calibrate(X, y[X.index]).predict(X), line_model.predict(X))
    parts = reg.explain(X[:1])
    assert parts["prediction"].sum() + parts["baseline"][0] == pytest.approx(reg.predict(X[:1])[0])


def test_a_function_that_reads_the_index_is_refused(line_model, rents):
    with pytest.raises(DubitoError, match="reset_index"):
        dubito.wrap(lambda X: line_model.predict(X) + X.index, "regression").calibrate(*rents(100))


def test_scores_of_pairs_of_classes_are_refused():
    X, y = np.arange(30.0)[:, None], np.arange(30) // 10
    with pytest.raises(DubitoError, match="'ovr'"):
        dubito.wrap(make_pipeline(SVC(decision_function_shape="ovo")).fit(X, y))


def test_calibration_rows_that_would_mislead_are_named(balanced_model, defaults, line_model, rents):
    X, y, chance = defaults(300, 1)
    with pytest.raises(DubitoError, match="Every calibration row is of class 'no'"):
        dubito.wrap(balanced_model).calibrate(X[y == "no"], y[y == "no"])
    with pytest.raises(DubitoError, match="task='classification'"):
        dubito.wrap(columns="p", task="regression").calibrate(X.assign(p=chance), y == "yes")
    with pytest.warns(UserWarning, match="logarithm"):
        dubito.wrap(lambda X: np.log(line_model.predict(X)), "regression").calibrate(*rents(100))


def test_saved_columns_go_by_name_and_other_columns_have_no_known_effect(defaults):
    X, y, chance = defaults(600, 1)
    log = X.assign(p_yes=chance, p_no=1 - chance)
    for columns in (["p_yes", "p_no"], ["p_no"]):
        clf = dubito.wrap(columns=columns).calibrate(log[[*X, *columns]], y)
        assert np.abs(clf.predict_table(log)["p_yes"] - chance).mean() < 0.05
    (period,) = dubito.monitor(clf, log.assign(size=log["size"] + 3)).to_dict()["periods"]
    assert [(each["column"], each["effect"]) for each in period["drifted"]] == [("size", None)]
