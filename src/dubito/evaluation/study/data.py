"""The data that a study trains and tests on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito.data.datasets.cifar import find_corrupted, read_corrupted
from dubito.data.datasets.locate import DataMissing
from dubito.data.datasets.named import load_dataset
from dubito.data.shifts.corruption import Published
from dubito.errors import DubitoError, counted
from dubito.evaluation.comparison.trials import Domain, TestData
from dubito.evaluation.study.own_data import Domains, fingerprint
from dubito.evaluation.study.spec import Study
from dubito.shifts import Corruption, Shift, hold_out_classes
from dubito.storage.archive import digest
from dubito.storage.files import PathLike
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

_FEWEST_ROWS = 10
_TESTED = (2, 5, 8)
"""Of every ten rows of the user's home domain, those that are held out."""


@dataclass(frozen=True, eq=False)
class StudyData:
    """Training and test data, with what a report should say about them."""

    X: Any
    y: np.ndarray
    test: TestData
    facts: dict[str, str]
    notes: list[str]
    own: bool = False
    """Whether the rows are the user's, which may be tables, texts or paths."""

    @property
    def likelihood(self) -> type[Likelihood]:
        return Gaussian if self.y.dtype.kind == "f" else Categorical

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Hashes of the training rows, the test rows and the unknown inputs."""
        test = self.test
        unknown = [] if test.unknown is None else [test.unknown]
        parts = {"train": [self.X, self.y], "test": [test.X, test.y], "unknown": unknown}
        if self.own:
            return {name: fingerprint(*arrays) for name, arrays in parts.items()}
        return {name: digest(map(torch.from_numpy, arrays)) for name, arrays in parts.items()}


def load_study_data(study: Study, data_dir: PathLike | None, split: int = 0) -> StudyData:
    """Load the study's data. Unknown inputs that cannot be had are left out, with a note."""
    if study.domains:
        return _own(study, study.domains)
    X, y, X_test, y_test = load_dataset(study.data, data_dir, split=split)
    unknown, about, rows = None, study.unknown, np.arange(len(y_test))
    notes: list[str] = []
    if isinstance(study.unknown, list):
        X, y, _ = hold_out_classes(X, y, study.unknown)
        rows, _, strange = hold_out_classes(rows, y_test, study.unknown)
        unknown = X_test[strange]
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
    X, y, rows = X[: study.rows], y[: study.rows], rows[: study.test_rows]
    shifts = _with_official_files(study, data_dir, y_test, rows)
    unknown = None if unknown is None else unknown[: study.test_rows]
    test = TestData(X_test[rows], y_test[rows], shifts, unknown)
    unit = "rows; each seed has its own standard split" if study.has_splits else "images"
    facts = {"Data": f"{study.data}: {len(y):,} training and {len(test.y):,} test {unit}"}
    if unknown is not None:
        facts["Unknown inputs"] = f"{about} ({len(test.unknown):,} images)"
    return StudyData(X, y, test, facts | test.facts, _shortened(study) + notes)


def _own(study: Study, domains: Domains) -> StudyData:
    """Part of one domain to train on, the rest of it to test on, and the others as shifts."""
    home, notes = domains.rows[study.data], _shortened(study) + domains.notes
    if len(home.y) < _FEWEST_ROWS:
        raise DubitoError(
            f"{study.data} has only {counted(len(home.y), 'row')}. Name larger domains in train_on."
        )
    classes = home.y.dtype.kind != "f"
    # Dealt within each class, whose first row is trained on.
    places = pd.Series(home.y).groupby(home.y if classes else 0 * home.y).cumcount().to_numpy()
    tested = np.isin(places % 10, _TESTED)
    train, others = home[~tested][: study.rows], {}
    for name, rows in (domains.rows | {study.data: home[tested]}).items():
        known = pd.Series(rows.y).isin(train.y).to_numpy() if classes else np.isfinite(rows.y)
        if not known.all():
            lost = counted(int((~known).sum()), "row")
            notes.append(f"Left out {lost} of {name}, whose classes were not trained on.")
        if len((rows := rows[known][: study.test_rows]).y):
            others[name] = Domain(rows.X, rows.y, fingerprint(rows.X, rows.y))
    if (own := others.pop(study.data, None)) is None:
        raise DubitoError(f"No class of {study.data} has rows enough to test on. Give more rows.")
    test = TestData(own.X, own.y, study.shifts, domains=others)
    facts = {"Data": f"{study.data}: {len(train.y):,} training and {len(test.y):,} test rows"}
    if others:
        facts["Other domains"] = ", ".join(f"{k} ({len(v.y):,} rows)" for k, v in others.items())
    return StudyData(train.X, train.y, test, facts | test.facts, notes, own=True)


def _shortened(study: Study) -> list[str]:
    return [f"This study was shortened to {', '.join(study.cuts)}."] if study.cuts else []


def _with_official_files(
    study: Study, data_dir: PathLike | None, y_test: np.ndarray, rows: np.ndarray
) -> Sequence[Shift]:
    """The shifts, with corruptions read from CIFAR-10-C or CIFAR-100-C if that folder is here."""
    folder = find_corrupted(study.data, data_dir)
    if folder is None or not any(isinstance(shift, Corruption) for shift in study.shifts):
        return study.shifts
    if not np.array_equal(read_corrupted(folder / "labels.npy")[0], y_test):
        raise DubitoError(
            f"The labels in {folder} are not those of {study.data}'s test set. "
            "Use the whole official test set, or remove that folder."
        )
    return [
        Published(s.kind, folder / f"{s.kind}.npy", tuple(rows.tolist()), levels=s.levels)
        if isinstance(s, Corruption)
        else s
        for s in study.shifts
    ]
