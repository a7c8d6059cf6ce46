"""A Hugging Face `Dataset` as a table with its targets. That package is never imported for it."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from dubito.arrays import to_targets
from dubito.data.frames import as_pandas
from dubito.data.image_files import DatasetImage
from dubito.data.items import objects
from dubito.errors import DubitoError, listed

TARGET_KEYS = ("labels", "label")


def is_dataset(X: Any) -> bool:
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(X, datasets.DatasetDict):
        raise DubitoError(f"X has the splits {listed(X)}. Give one of them, as in X['train'].")
    return isinstance(X, getattr(datasets, "Dataset", ()))


def holds_tensors(dataset: Any) -> bool:
    """Whether an input is an array of numbers, as a tokenizer's output is."""
    datasets = sys.modules["datasets"]
    plain = datasets.Image | datasets.Value | datasets.ClassLabel
    return any(
        not isinstance(feature, plain)
        and "string" not in str(getattr(_inner(feature), "dtype", ""))
        for name, feature in dataset.features.items()
        if name not in TARGET_KEYS
    )


def table_of(dataset: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Its columns, with the images left in it, and any targets. Lists of strings are left out."""
    datasets, columns = sys.modules["datasets"], dict[str, Any]()
    label = next((key for key in TARGET_KEYS if key in dataset.features), None)
    for name, feature in dataset.features.items():
        alone = dataset.with_format(None).select_columns(name)
        if isinstance(feature, datasets.Image):
            alone = alone.cast_column(name, datasets.Image(decode=False))
            columns[name] = objects(DatasetImage(alone, name, row) for row in range(len(alone)))
        elif name == label or "string" not in str(getattr(_inner(feature), "dtype", "")):
            columns[name] = values = as_pandas(alone.with_format("arrow")[:])[name]
            if isinstance(feature, datasets.ClassLabel) and (values < 0).any():
                columns[name] = values.where(values >= 0)  # -1 marks a row with no label.
    y = _targets(columns.pop(label), _inner(dataset.features[label])) if label else None
    return pd.DataFrame(columns), y


def _targets(values: pd.Series, listed_feature: Any) -> np.ndarray:
    """A row's list is its numbers or its flags, or else the classes that apply to it."""
    classes = getattr(listed_feature, "num_classes", 0)
    if classes > 2 or (classes and values.map(len).nunique() > 1):
        return np.array([np.isin(range(classes), row) for row in values], int)
    return to_targets(values)


def _inner(feature: Any) -> Any:
    """What a list holds."""
    return getattr(feature, "feature", None)
