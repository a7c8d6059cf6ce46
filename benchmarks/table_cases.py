"""The tables that `tables.py` scores, each as a list of (X_train, y_train, X_test, y_test)."""

from pathlib import Path
from typing import Any

import pandas as pd

import dubito
from dubito.datasets.uci import SPLITS, TABLES

UCI = list(TABLES)
CLASSIFIED = ["adult", "heart"]


def splits(name: str, folder: Path) -> list[tuple[Any, ...]]:
    if name in UCI:
        return [tuple(dubito.load_dataset(name, folder, split=i)) for i in range(SPLITS)]
    if name == "adult":
        adult = folder / "tables" / "adult"
        return [(*_adult(adult / "adult.data", 0), *_adult(adult / "adult.test", 1))]
    home, *others = (
        _heart(folder / "tables" / "heart_disease" / f"processed.{hospital}.data")
        for hospital in ("cleveland", "hungarian", "switzerland", "va")
    )
    return [(*home, *other) for other in others]


def _read(path: Path, skipped: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(path, header=None, skiprows=skipped, skipinitialspace=True, na_values="?")
    return frame.iloc[:, :-1].add_prefix("c"), frame.iloc[:, -1]


def _adult(path: Path, skipped: int) -> tuple[pd.DataFrame, Any]:
    X, y = _read(path, skipped)
    return X, y.str.startswith(">").to_numpy(int)


def _heart(path: Path) -> tuple[pd.DataFrame, Any]:
    X, y = _read(path)
    return X.astype(float), (y > 0).to_numpy(int)
