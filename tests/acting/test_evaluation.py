import datetime
import re

import numpy as np
import pytest
from sklearn import metrics

import dubito
from dubito import DubitoError, Regressor
from dubito.evaluation.one_model.assessing import assess
from dubito.use.decide.rules import Policy


def page_of(results, folder):
    results.to_html(folder / "page.html")
    return (folder / "page.html").read_text(encoding="utf-8")


def test_the_scores_by_class_are_scikit_learns(lender, loans):
    X, y = loans(900, 1)
    weight = np.arange(900) % 3
    (found,) = assess(lender.dubito_model_, X, y.to_numpy(), weight=weight)
    found, said, given = found.to_json(), lender.predict(X), {"sample_weight": weight}
    yes = found["classes"]["yes"]
    assert yes["precision"] == pytest.approx(
        metrics.precision_score(y, said, pos_label="yes", **given)
    )
    assert yes["recall"] == pytest.approx(metrics.recall_score(y, said, pos_label="yes", **given))
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(y, lender.predict_proba(X)[:, 1], **given)
    )
    assert found["confusion"]["yes"]["no"] == metrics.confusion_matrix(y, said, **given)[1, 0]
    held = lender.predict_set(X)[y == "yes", 1]
    assert yes["coverage"] == pytest.approx(np.average(held, weights=weight[y == "yes"]))


def test_a_badly_covered_class_leads(lender, loans, tmp_path):
    X, y = loans(1500, 1)
    results = dubito.evaluate(lender, X, y)
    assert re.match(r"Warning: The 90% sets hold the class 'yes' in only \d\d%", repr(results))
    page = page_of(results, tmp_path)
    assert page.index("in only") < page.index('class="finding"')
    assert "Warning" not in repr(dubito.evaluate(lender, X, y, by_class=True))


def test_a_badly_covered_range_is_named():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (3000, 1))
    y = X[:, 0] + rng.normal(0, 0.2, 3000)
    reg = Regressor(method="single", epochs=20, lr=0.01, validation=0.5).fit(X[:2000], y[:2000])
    y = np.where(X[:, 0] > 8, y + rng.normal(0, 0.3, 3000), (y + X[:, 0]) / 2)
    (found,) = assess(reg.dubito_model_, X[2000:], y[2000:])
    assert re.search(r"only \d\d% of the rows predicted at [78]\S* to", found.warnings[0])


def test_the_cost_curve_and_the_chosen_cost(lender, loans):
    X, y = loans(1000, 1)
    options, model = {"costs": {"yes": 10}, "defer": 0.4}, lender.dubito_model_
    (found,) = assess(model, X, y.to_numpy(), policy=Policy.of(model, **options))
    decided = lender.decide(X, **options)
    costs = (decided["decision"] != y) * np.where(y == "yes", 10.0, 1)
    assert found.to_json()["cost"] == pytest.approx(costs.mask(decided["deferred"], 0.4).mean())
    doubt = lender.decide(X, costs={"yes": 10}).eval("expected_cost + 100 * deferred")
    kept = doubt.rank() <= 800
    place = np.abs(found.deferral.shares - 0.2).argmin()
    assert found.deferral.costs[place] == pytest.approx(costs.where(kept, 0.4).mean())
    assert found.deferral.errors[place] == pytest.approx((costs[kept] > 0).mean())


def test_the_report_is_plain_first_and_finds_the_mistyped_labels(seller, shops, tmp_path):
    X, y = shops("2022-01-01", 100, seed=1)
    assert "probably wrong" not in page_of(dubito.evaluate(seller, X, y), tmp_path)
    y[[17, 230]] += 40
    plain, technical = page_of(dubito.evaluate(seller, X, y), tmp_path).split("Technical details")
    plain = re.sub(r'src="[^"]*"', "", plain)
    assert f"{datetime.date.today():%B %Y}</h1>" in plain
    assert not re.search("NLL|CRPS|conformal|epistemic", plain)
    assert "NLL" in technical
    marked = re.findall(r"Row (\d+)</strong>[^<]*<span class=\"wrong\">The label", plain)
    assert sorted(map(int, marked)) == [18, 231]
    columns = re.findall(r'scope="row">(\w+)</th>\s*<td class="share"', plain)
    assert set(columns[:2]) == {"price", "warmth"}


def test_costs_need_one_classifier(lender, seller, loans, shops):
    with pytest.raises(DubitoError, match="one Classifier"):
        dubito.evaluate({"a": lender}, *loans(9), costs={"yes": 2})
    with pytest.raises(DubitoError, match="predicts a number"):
        dubito.evaluate(seller, *shops("2022-01-01", 9), defer=1)
