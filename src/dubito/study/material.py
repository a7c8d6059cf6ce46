"""The data that a study trains and tests on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from dubito.core.archive import digest
from dubito.core.files import PathLike
from dubito.data.locate import DataMissing
from dubito.data.named import load_dataset
from dubito.errors import DubitoError
from dubito.shifts import hold_out_classes
from dubito.study.spec import Study
from dubito.study.trials import TestData


@dataclass(frozen=True, eq=False)
class Material:
    """Training and test data, with what a report should say about them."""

    X: np.ndarray
    y: np.ndarray
    test: TestData
    facts: dict[str, str]
    notes: list[str]

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Hashes of the training rows, the test rows and the unknown inputs."""
        test = self.test
        unknown = [] if test.unknown is None else [test.unknown]
        parts = {"train": [self.X, self.y], "test": [test.X, test.y], "unknown": unknown}
        return {name: digest(map(torch.from_numpy, arrays)) for name, arrays in parts.items()}


def gather(study: Study, data_dir: PathLike | None) -> Material:
    """Load the study's data. Unknown inputs that cannot be had are left out, with a note."""
    X, y, X_test, y_test = load_dataset(study.data, data_dir)
    unknown, notes, about = None, [], study.unknown
    if isinstance(study.unknown, list):
        X, y, _ = hold_out_classes(X, y, study.unknown)
        X_test, y_test, unknown = hold_out_classes(X_test, y_test, study.unknown)
        about = f"classes {', '.join(map(str, study.unknown))}, left out of training"
    elif study.unknown:
        try:
            unknown = load_dataset(study.unknown, data_dir).X_test
        except DataMissing as missing:
            notes.append(f"Unknown inputs were not scored. {missing}")
    if unknown is not None and unknown.shape[1:] != X.shape[1:]:
        raise DubitoError(
            f"{study.unknown} has images of shape {unknown.shape[1:]} and {study.data} of "
            f"{X.shape[1:]}. Choose unknown inputs of the same shape, or a list of classes."
        )
    X, y, rows = X[: study.rows], y[: study.rows], slice(study.test_rows)
    test = TestData(
        X_test[rows], y_test[rows], study.shifts, unknown if unknown is None else unknown[rows]
    )
    facts = {"Data": f"{study.data}: {len(y):,} training and {len(test.y):,} test images"}
    if unknown is not None:
        facts["Unknown inputs"] = f"{about} ({len(test.unknown):,} images)"
    if study.shifts:
        facts["Shifts"] = "; ".join(map(str, study.shifts))
    return Material(X, y, test, facts, notes)
