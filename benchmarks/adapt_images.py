"""A saved CIFAR-10 model's scores after `adapt` on 256 rows of each shift, as CSV.

Usage: python benchmarks/adapt_images.py DATA_DIR MODEL

It scores the first 1,000 rows, as the `cifar10-short` preset does, and adapts on the next ones.
That study has the corruptions' scores before.
"""

import copy
import sys
import warnings
from typing import Any

import numpy as np

import dubito
from dubito import metrics
from dubito.data.shifts.corrupt import RECIPES

SCORED, GIVEN = 1000, 256


def show(case: str, model: Any, X: np.ndarray, y: np.ndarray) -> None:
    p, y = model.predict_dist(X[:SCORED]), y[:SCORED]
    scores = (f"{score(p, y):.4f}" for score in (metrics.accuracy, metrics.nll, metrics.ece))
    print(case, "adaptation" in model.details_, *scores, sep=",", flush=True)


def main(data_dir: str, file: str) -> None:
    warnings.simplefilter("ignore", UserWarning)  # What `adapt` did is in the table.
    model, (_, _, X, y) = dubito.load(file), dubito.load_dataset("cifar10", data_dir)
    print("shift,level,adapted,accuracy,nll,ece")
    pairs = {f"classes {2 * k} and {2 * k + 1}": y // 2 == k for k in range(5)}
    for name, rows in {"none": slice(None), **pairs}.items():
        adapted = copy.copy(model).adapt(X[rows][SCORED : SCORED + GIVEN])
        show(f"{name},", adapted, X[rows], y[rows])
        if "adaptation" in adapted.details_:
            show(f"{name},", model, X[rows], y[rows])
    for name in RECIPES:
        for level in (1, 3, 5):
            shifted = dubito.shifts.Corruption(name).apply(X[: SCORED + GIVEN], level)
            show(f"{name},{level}", copy.copy(model).adapt(shifted[SCORED:]), shifted, y)


if __name__ == "__main__":
    main(*sys.argv[1:])
