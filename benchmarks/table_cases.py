"""The tables that `tables.py` scores, each as a list of splits."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dubito
from dubito.data.datasets.uci import SPLITS, TABLES


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    groups: str | None = None
    time: str | None = None
    updated: bool = False
    """Whether each time's labels arrive once it has been predicted."""


UCI = list(TABLES)
CLASSIFIED = ["adult", "heart"]
_TARGETS = {
    "parkinsons": "total_UPDRS",
    "store_sales": "Weekly_Sales",
    "doctor_visits": "mdvis",
    "diamonds": "price",
    "insurance": "charges",
    "ramen": "stars",
}
REAL = [*_TARGETS, "bikes"]


def splits(name: str, folder: Path) -> list[Split]:
    if name in UCI:
        return [Split(*dubito.load_dataset(name, folder, split=i)) for i in range(SPLITS)]
    tables = folder / "tables"
    if name == "adult":
        adult = tables / "adult"
        return [Split(*_adult(adult / "adult.data", 0), *_adult(adult / "adult.test", 1))]
    if name == "heart":
        home, *others = (
            _heart(tables / "heart_disease" / f"processed.{hospital}.data")
            for hospital in ("cleveland", "hungarian", "switzerland", "va")
        )
        return [Split(*home, *other) for other in others]
    if name == "bikes":
        hours = pd.read_csv(tables / "bike_sharing" / "hour.csv", parse_dates=["dteday"])
        years = (year for _, year in hours.drop(columns=["casual", "registered"]).groupby("yr"))
        return [_split(*years, "cnt", time="dteday", updated=True)]
    parts = [pd.read_csv(tables / name / f"{part}.csv") for part in ("train", "test")]
    if name == "parkinsons":
        return [_by_person(pd.concat(parts), seed) for seed in range(10)]
    if name == "store_sales":
        parts = [part.assign(Date=pd.to_datetime(part["Date"], dayfirst=True)) for part in parts]
        return [_split(*parts, _TARGETS[name], time="Date")]
    return [_split(*parts, _TARGETS[name])]


def _split(train: pd.DataFrame, test: pd.DataFrame, target: str, **roles: Any) -> Split:
    pairs = ((part.drop(columns=target), part[target].to_numpy(float)) for part in (train, test))
    return Split(*next(pairs), *next(pairs), **roles)


def _by_person(rows: pd.DataFrame, seed: int) -> Split:
    people = np.random.default_rng(seed).permutation(np.unique(rows["subject#"]))
    new = rows["subject#"].isin(people[:10])
    return _split(rows[~new], rows[new], _TARGETS["parkinsons"], groups="subject#")


def _read(path: Path, skipped: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(path, header=None, skiprows=skipped, skipinitialspace=True, na_values="?")
    return frame.iloc[:, :-1].add_prefix("c"), frame.iloc[:, -1]


def _adult(path: Path, skipped: int) -> tuple[pd.DataFrame, Any]:
    X, y = _read(path, skipped)
    return X, y.str.startswith(">").to_numpy(int)


def _heart(path: Path) -> tuple[pd.DataFrame, Any]:
    X, y = _read(path)
    return X.astype(float), (y > 0).to_numpy(int)
