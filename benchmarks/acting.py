"""Sets by class, decisions, `max_error`, explanations and alarms, with the default models.

Usage: python benchmarks/acting.py DATA_DIR [bank] [max-error] [explain] [alarms]
"""

import copy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.model_selection import train_test_split

import dubito

SPLITS, SIMULATIONS = 10, 200


def table(data: Path, name: str, target: str) -> tuple[pd.DataFrame, pd.Series]:
    rows = pd.read_csv(data / "tables" / name)
    return rows.drop(columns=target), rows[target]


def bank(data: Path) -> None:
    """The files' own split, and then random ones of the same sizes."""
    (X, y), (X_test, y_test) = (table(data, f"bank/{part}.csv", "y") for part in ("train", "test"))
    whole = pd.concat([X, X_test], ignore_index=True), pd.concat([y, y_test], ignore_index=True)
    splits = [(X, X_test, y, y_test)]
    splits += [
        train_test_split(*whole, test_size=len(y_test), random_state=s) for s in range(1, SPLITS)
    ]
    rows = []
    for X, X_test, y, y_test in splits:
        clf, found = dubito.Classifier().fit(X, y), {}
        for name, by_class in {"plain": False, "by class": True}.items():
            sets = clf.predict_set(X_test, by_class=by_class)
            found |= {
                f"{name}: {c}": sets[y_test == c, k].mean() for k, c in enumerate(clf.classes_)
            }
            found[f"{name}: size"] = sets.sum(1).mean()
        decided = clf.decide(X_test, costs={"yes": 10})["decision"]
        for name, said in {"likeliest": clf.predict(X_test), "decide": decided}.items():
            found[f"cost: {name}"] = ((said != y_test) * np.where(y_test == "yes", 10, 1)).mean()
        rows.append(found)
    each = pd.DataFrame(rows)
    print(pd.concat([each[:1], each.agg(["mean", "std", "min", "max"])]).T.round(3))


def max_error(data: Path) -> None:
    """One model, calibrated anew each time. The true chances give the error on 20,000 new rows."""

    def draw(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows, 5))
        chances = softmax(3 * np.column_stack([X[:, 0], X[:, 1], X[:, 2] * X[:, 3]]), 1)
        return X, (rng.random((rows, 1)) > chances.cumsum(1)).sum(1), chances

    clf = dubito.Classifier(method="ensemble").fit(*draw(2000, 0)[:2])
    X_new, _, chances = draw(20_000, 1)
    risks, found = 1 - chances[np.arange(len(X_new)), clf.predict(X_new)], []
    ranked = risks[clf.predict_dist(X_new).confidence.argsort()[::-1]]
    most = (ranked.cumsum() / np.arange(1, len(ranked) + 1) <= 0.05).mean()
    for rows in (500, 3000):
        for seed in range(SIMULATIONS):
            own = copy.copy(clf).calibrate(*draw(rows, 2 + seed)[:2])
            for confidence in (0.8, 0.95):
                kept = ~own.decide(X_new, max_error=0.05, confidence=confidence)["deferred"]
                found.append(
                    (rows, confidence, risks[kept].sum() <= 0.05 * kept.sum(), kept.mean())
                )
    frame = pd.DataFrame(found, columns=["rows", "confidence", "held", "answered"])
    print(frame.groupby(["rows", "confidence"]).mean().round(3), f"\nAt best {most:.3f} answered.")


def explain(data: Path) -> None:
    X, y = table(data, "diamonds/train.csv", "price")
    odd = table(data, "diamonds/test.csv", "price")[0].query("x == 0")
    print(dubito.Regressor().fit(X, y).explain(odd).round(1))
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200_000, 20))).add_prefix("c")
    y = X["c0"] * X["c1"] + np.sin(X["c2"]) + X["c3"] + rng.normal(0, 0.3, len(X))
    for model, target in ((dubito.Regressor(), y), (dubito.Classifier(), y > 0)):
        model.fit(X[-2000:], target[-2000:]).explain(X[:1])
        ratios = []
        for _ in range(3):
            start = time.process_time()
            model.explain(X[:100])
            middle = time.process_time()
            model.predict_dist(X)
            ratios.append((middle - start) / (time.process_time() - middle))
        print(
            type(model).__name__, "100 explanations over 200,000 predictions:", np.round(ratios, 2)
        )


def alarms(data: Path) -> None:
    X, y = table(data, "store_sales/train.csv", "Weekly_Sales")
    X["Date"] = pd.to_datetime(X["Date"], dayfirst=True)
    for when in ("Date", None):
        reg = dubito.Regressor().fit(X, y, time=when)
        for labels in (None, y):
            found = dubito.monitor(reg, X, labels, time="Date")
            print(f"Store sales, time={when}, labels: {labels is not None}.", found, found.alarms)
    red, white = (
        pd.read_csv(data / "tables" / "wine_quality" / f"winequality-{colour}.csv", sep=";")
        for colour in ("red", "white")
    )
    known, more = train_test_split(red, random_state=0)
    reg = dubito.Regressor().fit(known.drop(columns="quality"), known["quality"])
    for name, rows in {"More red": more, "White": white}.items():
        print(name, "wine:", dubito.monitor(reg, rows).alarms)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Columns that are set aside.
    parts = {"bank": bank, "max-error": max_error, "explain": explain, "alarms": alarms}
    for part in sys.argv[2:]:
        parts[part](Path(sys.argv[1]))
