import base64
import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dubito
from dubito import Classifier, DubitoError, Regressor, metrics


@pytest.fixture(scope="module")
def models(digits):
    labels = np.array([f"<i>${digit}$" for digit in range(10)])
    X, y = digits.X_train[:300], labels[digits.y_train[:300]]
    named = {"<b>one": "single", "five": "ensemble"}
    fitted = {name: Classifier("mlp", method, epochs=2).fit(X, y) for name, method in named.items()}
    return fitted, digits.X_test[:100], labels[digits.y_test[:100]]


def test_a_report_is_whole_in_itself_and_keeps_text_as_text(models, tmp_path):
    fitted, X, y = models
    results = dubito.evaluate(fitted, X, y, shifts="translation(levels=[1, 2])", ood=1 - X)
    results.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;one" in page
    assert "&lt;i&gt;$3$" in page
    assert not re.search(r"<(b|i|script|link)\b", page)
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)"', page))
    headings = ["Reliability", "Under translation", "Uncertainty on known and unknown inputs"]
    assert re.findall("<h2>(.*)</h2>", page)[:4] == [*headings, "Risk against coverage"]
    for figure in re.findall(r'</figcaption><img src="[^,]*,([^"]*)"', page):
        assert {b"#d55e00", b"#0072b2"} <= set(re.findall(rb"#\w{6}", base64.b64decode(figure)))
    nll = results.to_frame().query("level > 0").groupby("method").nll.mean()
    assert f"{nll.idxmin()} gives the best probabilities" in str(results)
    assert f"{nll.min():.3g}, against {nll.max():.3g}" in str(results)


def test_test_targets_change_no_prediction(models):
    fitted, X, y = models
    honest, scrambled = (dubito.evaluate(fitted["five"], X, t).to_frame() for t in (y, y[::-1]))
    assert honest.confidence.item() == scrambled.confidence.item()
    assert honest.accuracy.item() == fitted["five"].score(X, y) > scrambled.accuracy.item()


def test_a_regression_pipeline_on_a_table(line, tmp_path):
    X, y = pd.DataFrame(line[0], columns=["<a>", "b", "c", "d"]), line[1]
    pipeline = make_pipeline(StandardScaler(), Regressor(epochs=3)).fit(X, y)
    results = dubito.evaluate(pipeline, X, y, ood=X * 10)
    p = pipeline[-1].predict_dist(pipeline[0].transform(X))
    assert results.to_frame().crps[0] == pytest.approx(metrics.crps(p, y))
    results.to_html(tmp_path / "report.html")
    assert "&lt;a&gt;: " in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(DubitoError, match="rotation shifts images"):
        dubito.evaluate(pipeline, X, y, shifts="rotation")


def test_a_notebook_shows_the_report(blobs, tmp_path):
    model = dubito.Classifier(method="single", epochs=1).fit(*blobs)
    for found in dubito.evaluate(model, *blobs), dubito.monitor(model, blobs[0]):
        found.to_html(tmp_path / "report.html")
        framed = re.fullmatch(r'<iframe sandbox srcdoc="([^"<]*)".*', found._repr_html_())
        assert html.unescape(framed[1]) == (tmp_path / "report.html").read_text(encoding="utf-8")
