"""How far `estimate` is from the true accuracy under shift.

Usage: python benchmarks/estimates.py DATA_DIR OUT_DIR [tables] [photos] [reviews] [CIFAR_MODEL]

For the tables it also leaves the probabilities in OUT_DIR, where `estimates_peer.py` reads them.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import backbones
import numpy as np
import pandas as pd
import table_cases

import dubito
from dubito.data.embedding import remembering_features
from dubito.data.shifts.corrupt import RECIPES

FEWEST_ROWS, TEST_IMAGES = 100, 1000

Case = tuple[str, str, Any, Any, np.ndarray]
"""The data's name and the shift's, a model, and the rows with their labels."""


def filters(X: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Each number's lowest and highest quarter, and each category's three commonest levels."""
    for name, column in X.items():
        if column.dtype.kind in "fi":
            low, high = column.quantile([0.25, 0.75])
            masks = {"low": column <= low, "high": column >= high}
        else:
            masks = {level: column == level for level in column.value_counts().index[:3]}
        for side, mask in masks.items():
            if FEWEST_ROWS <= mask.sum() <= 0.8 * len(X):
                yield f"{name} {side}", mask.to_numpy()


def tables(data: Path, out: Path) -> Iterator[Case]:
    parts = [pd.read_csv(data / "tables" / "bank" / f"{part}.csv") for part in ("train", "test")]
    bank = [each for p in parts for each in (p.drop(columns="y"), p["y"].eq("yes").to_numpy(int))]
    for name, (X, y, X_test, y_test, *_) in {
        "bank": bank,
        "adult": table_cases.splits("adult", data)[0],
    }.items():
        clf = dubito.Classifier().fit(X, y)
        # The peer is given the very predictions that the model was calibrated on.
        (known,) = clf.dubito_model_.held_out
        shared = [
            pd.DataFrame({"shift": "reference", "p": known.prediction.probs[:, 1], "y": known.y})
        ]
        p = clf.predict_proba(X_test)[:, 1]
        for shift, rows in filters(X_test):
            shared.append(pd.DataFrame({"shift": shift, "p": p[rows], "y": y_test[rows]}))
            yield name, shift, clf, X_test[rows], y_test[rows]
        pd.concat(shared).to_csv(out / f"{name}.probabilities.csv", index=False)


def domains(kind: str, data: Path) -> Iterator[Case]:
    for case in backbones.DATA[kind](data, 1):
        clf = dubito.Classifier().fit(*case.train)
        for name, (X, y) in case.tests.items():
            if name != case.home:
                yield kind, f"{case.home} to {name}", clf, X, y


def corruptions(file: str, data: Path) -> Iterator[Case]:
    clf, (_, _, X, y) = dubito.load(file), dubito.load_dataset("cifar10", data)
    for name in RECIPES:
        for level in range(1, 6):
            shifted = dubito.shifts.Corruption(name).apply(X[:TEST_IMAGES], level)
            yield "cifar10", f"{name} {level}", clf, shifted, y[:TEST_IMAGES]


def scored(name: str, shift: str, clf: Any, X: Any, y: np.ndarray) -> dict[str, Any]:
    found = dubito.monitor(clf, X, y).to_dict()
    (period,) = found["periods"]
    known = {"held_out": found["held_out"]["accuracy"], "trusted": period["trusted"]}
    return {"data": name, "shift": shift} | period["scores"]["accuracy"] | known


def main(data_dir: str, out_dir: str, *parts: str) -> None:
    warnings.simplefilter("ignore", UserWarning)  # Columns that are set aside.
    data, out = Path(data_dir), Path(out_dir)
    out.mkdir(parents=True, exist_ok=True)
    for part in parts:
        make = domains if part in backbones.DATA else corruptions
        with remembering_features():
            cases = tables(data, out) if part == "tables" else make(part, data)
            rows = pd.DataFrame(scored(*case) for case in cases)
        rows.to_csv(out / f"{Path(part).stem}.csv", index=False)
        rows["off"] = 100 * (rows["estimate"] - rows["actual"]).abs()
        rows["held-out off"] = 100 * (rows["held_out"] - rows["actual"]).abs()
        rows["in range"] = rows["actual"].between(rows["lower"], rows["upper"])
        groups = rows.groupby("data")
        means = groups[["off", "held-out off", "in range", "trusted"]].mean()
        print(means.assign(worst=groups["off"].max(), shifts=groups.size()).round(2), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
