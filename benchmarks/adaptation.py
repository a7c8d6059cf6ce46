"""Scores before and after `adapt` on 256 rows, which are not among those that are scored.

Usage: python benchmarks/adaptation.py DATA_DIR [tables] [photos] [reviews]

DATA_DIR is as for `tables.py` and `backbones.py`.
"""

import copy
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import backbones
import numpy as np
import pandas as pd
import table_cases
import table_shifts
from scipy.special import softmax
from scipy.stats import norm
from sklearn.model_selection import train_test_split

import dubito
from dubito.data.embedding import remembering_features

ROWS, DRAWS = 256, 5
# A table, and the column by which its new rows are chosen.
SELECTED = {"diamonds": "carat", "doctor_visits": "disea", "insurance": "bmi"}


class Case(NamedTuple):
    name: str
    model: Any
    X: Any
    y: np.ndarray


def tables(data: Path) -> Iterator[Case]:
    for kind, home, away in table_shifts.cases(data / "tables"):
        model = kind().fit(*home)
        yield from (Case(name, model, X, y.to_numpy()) for name, (X, y) in away.items())
    for name, column in SELECTED.items():
        (split,) = table_cases.splits(name, data)
        X, y = pd.concat([split.X, split.X_test]), np.append(split.y, split.y_test)
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
        model = dubito.Regressor().fit(X, y)
        yield Case(f"{name}, no shift", model, X_test, y_test)
        scores = norm.ppf(X_test[column].rank() / (len(X_test) + 1))
        for side, sign in {"high": 1, "low": -1}.items():
            count, chances = len(y_test) // 3, softmax(1.5 * sign * scores)
            rows = np.random.default_rng(0).choice(len(y_test), count, False, chances)
            yield Case(f"{name}, {side} {column}", model, X_test.iloc[rows], y_test[rows])


def domains(kind: str, data: Path) -> Iterator[Case]:
    for case in backbones.DATA[kind](data, 1):
        model = dubito.Classifier().fit(*case.train)
        for name, (X, y) in case.tests.items():
            yield Case(f"{kind}, {'same' if name == case.home else 'another'} source", model, X, y)


def scores(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    predicted = model.predict_dist(X)
    found = {"nll": dubito.metrics.nll(predicted, y)}
    if isinstance(model, dubito.Classifier):
        sets = model.predict_set(X)
        covered = sets[np.arange(len(y)), np.searchsorted(model.classes_, y)]
        return found | {
            "accuracy": dubito.metrics.accuracy(predicted, y),
            "coverage": covered.mean(),
            "size": sets.sum(1).mean(),
        }
    lower, upper = model.predict_interval(X)
    return found | {
        "coverage": ((lower <= y) & (y <= upper)).mean(),
        "size": (upper - lower).mean(),
    }


def compared(case: Case) -> Iterator[dict[str, Any]]:
    """With few rows, half are given to `adapt`."""
    rows = getattr(case.X, "iloc", case.X)
    for seed in range(DRAWS):
        order = np.random.default_rng(seed).permutation(len(case.y))
        given, scored = np.split(order, [min(ROWS, len(order) // 2)])
        with warnings.catch_warnings(record=True, action="always") as said:
            adapted = copy.copy(case.model).adapt(rows[given])
        found = {"case": case.name, "adapted": "adaptation" in adapted.details_}
        found["warned"] = any("may still fall short" in str(each.message) for each in said)
        for when, model in {"before": case.model, "after": adapted}.items():
            found |= {
                f"{k} {when}": v for k, v in scores(model, rows[scored], case.y[scored]).items()
            }
        yield found


def main(data_dir: str, *parts: str) -> None:
    warnings.simplefilter("ignore", UserWarning)  # Columns that are set aside.
    data = Path(data_dir)
    for part in parts:
        cases = tables(data) if part == "tables" else domains(part, data)
        with remembering_features():
            rows = pd.DataFrame(row for case in cases for row in compared(case))
        means = rows.groupby("case", sort=False).mean().sort_index(axis=1)
        print(means.round(3).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
