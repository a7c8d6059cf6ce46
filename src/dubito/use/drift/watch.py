"""The watch that holds new rows against a model's reference."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from dubito.core.tensor_batch import InputBatch
from dubito.data.inputs import Inputs
from dubito.data.sources import InMemory
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.errors import DubitoError, check_number, counted
from dubito.use.drift.outliers import FALSE_ALARMS, limit_at
from dubito.use.drift.plain import as_read, named_values, plain_features
from dubito.use.drift.profile import Profile
from dubito.use.drift.reference import FEWEST_ROWS, Reference

# A batch has shifted if a test at this level says so, and a share has moved by this much.
_ALPHA, _GAP, _UNFAMILIAR_GAP = 0.01, 0.1, 0.04
# A guess: with a smaller share further off, rows are of the same topic, told a little otherwise.
_FAR_GAP = 0.3
# A batch of ordinary pictures of one class reaches 0.16.
_ALTERED_GAP = 0.2
_PLAIN = "plain"
_CPU = torch.device("cpu")


class DriftMonitor:
    """Takes new rows a chunk at a time, in memory that does not grow."""

    def __init__(
        self,
        inputs: Inputs,
        reference: Reference | None,
        rate: float = FALSE_ALARMS,
        device: torch.device = _CPU,
    ) -> None:
        """`rate` is the share of ordinary rows to flag. Its detectors get equal parts of that."""
        check_number("rate", rate, 0, 1, "()")
        if reference is None:
            raise DubitoError(
                "This model has no summary of ordinary rows to compare with. Fit it, or call "
                f"calibrate, on {FEWEST_ROWS} or more rows that differ."
            )
        self.inputs, self.reference, self.device = inputs, reference, device
        detector, self.measures = reference.detector, reference.measures
        share = rate / (bool(detector) + len(self.measures))
        self.limits = {_PLAIN: detector.limit_at(share)} if detector else {}
        self.limits |= {each.name: limit_at(each.scores, share) for each in self.measures}
        self.sizes = [detector.rows] if detector else []
        self.sizes += [len(each.scores) for each in self.measures]
        self.false_alarms = sum(max(share, 1 / (size + 1)) for size in self.sizes)
        self.unseen_values = UnseenValues(inputs) if isinstance(inputs, Frame) else None
        self.counts = [np.zeros(len(profile.counts), int) for profile in reference.profiles]
        self.rows = self.unfamiliar = 0

    def add(self, chunk: Any) -> np.ndarray:
        """Count these rows, and flag the unfamiliar ones. No flag depends on another row."""
        return self.measure(chunk) > 1

    def measure(self, chunk: Any) -> np.ndarray:
        """The same, giving each row's distance as a multiple of the limit."""
        found = []
        for part, _ in InMemory(chunk).chunks(self.inputs.shape):
            given, part = part, as_read(self.inputs, part, self.rows)
            encoded = self.inputs.encode(part, self.rows)
            distances = self.distances(encoded)
            ratios, values = self.ratios(distances).numpy(), {}
            if self.reference.detector or self.reference.alterations:
                values = dict(named_values(self.inputs, part, encoded).items())
            for each in self.measures:
                values[each.name] = pd.Series(distances[each.name].numpy())
            if self.unseen_values:
                unseen = self.unseen_values.add(part) | self.unseen_values.add_constants(given)
                ratios[unseen] = math.inf
            for counts, profile in zip(self.counts, self.reference.profiles, strict=True):
                counts += profile.count(values[profile.name])
            self.rows += len(ratios)
            self.unfamiliar += int((ratios > 1).sum())
            found.append(ratios)
        return np.concatenate(found)

    def add_only_row(self, encoded: InputBatch) -> np.ndarray:
        """As `add`, for a row of known values that no other follows. One row shows no drift."""
        flags = self.ratios_of(encoded) > 1
        self.rows, self.unfamiliar = 1, int(flags.sum())
        return flags

    def distances(self, encoded: InputBatch) -> dict[str, Tensor]:
        """Each detector's, by its name. Export traces this."""
        found, reference = {}, self.reference
        if reference.detector and reference.scale is not None:
            x = (plain_features(self.inputs, encoded) / reference.scale).clamp(-1e9, 1e9)
            found[_PLAIN] = reference.detector.distances(x)
        return found | {each.name: each.distances(encoded, self.device) for each in self.measures}

    def ratios(self, distances: dict[str, Tensor]) -> Tensor:
        """(rows,): the greatest of these distances, as a multiple of its limit."""
        return torch.stack([each / self.limits[name] for name, each in distances.items()]).amax(0)

    def ratios_of(self, encoded: InputBatch) -> np.ndarray:
        """The same, for encoded rows, which are not counted."""
        return self.ratios(self.distances(encoded)).numpy()

    def drift(self) -> pd.DataFrame:
        """Each column's largest change so far, with those that drifted first."""
        profiles = self.reference.profiles
        alpha = _ALPHA / (len(profiles) + 1)
        # Rows that lie nearer than usual, as the training rows themselves do, are no shift.
        distances = {each.name for each in self.measures}
        pairs = zip(profiles, self.counts, strict=True)
        changes = [each.change(n, alpha, rises_only=each.name in distances) for each, n in pairs]
        names, trained = [each.name for each in profiles], sum(profiles[0].counts)
        for name, rows in (+self.unseen_values.changed if self.unseen_values else {}).items():
            constant = Profile(name, levels=("usual",), counts=(trained, 0, 0))
            changes.append(constant.change(np.array([self.rows - rows, rows, 0]), alpha))
            names.append(name)
        frame = pd.DataFrame(changes, pd.Index(names, name="column"))
        gaps = (frame["now"] - frame["before"]).abs()
        frame.insert(0, "drifted", (frame["p"] < alpha) & (gaps >= _GAP))
        frame["p"] = (frame["p"] * (len(profiles) + 1)).clip(upper=1)
        frame = frame.rename(columns={"what": "rows", "before": "training", "now": "new"})
        return frame.iloc[np.lexsort((-gaps, ~frame["drifted"]))]

    def share_from_elsewhere(self, batches: int = 1) -> float:
        """At least so many of the rows so far lie further off in some features than ordinary ones.

        A batch on another topic shows this long before its single rows are far enough to flag. It
        is 0 unless the share is large and beyond chance.
        """
        least = {each.name: _FAR_GAP for each in self.reference.neighbours or ()}
        least |= {each.name: _ALTERED_GAP for each in self.measures if each.name not in least}
        alpha, shares = _ALPHA / batches, [0.0]
        for profile, counts in zip(self.reference.profiles, self.counts, strict=True):
            if profile.name in least:
                change = profile.change(counts, alpha, rises_only=True)
                if change.p < alpha / len(least) and change.gap >= least[profile.name]:
                    # Of ordinary rows, all but the share `before` would have stayed nearer.
                    shares.append(change.gap / (1 - change.before))
        return max(shares)

    def warning(self) -> str | None:
        """A few sentences, if the batch has shifted."""
        if self.rows < 2:  # One row is no batch, and SciPy's tests take a while to import.
            return None
        drifted = self.drift().query("drifted")
        if not len(drifted) and not self.too_many(self.unfamiliar, _UNFAMILIAR_GAP):
            return None
        named = [
            f"{name!r} ({row.new:.0%} {row.rows}, against {row.training:.0%} in training)"
            if place < 3
            else repr(name)
            for place, (name, row) in enumerate(drifted[:12].iterrows())
        ]
        if len(drifted) > 12:
            named.append(f"and {len(drifted) - 12} more")
        where = f"Drift in {', '.join(named)}" if named else "No single column accounts for it"
        return f"These rows have shifted from the training rows. {where}."

    def notes(self) -> Iterator[str]:
        """New values, and how many rows were flagged beside how many would be by chance."""
        yield from self.unseen_values.notes() if self.unseen_values else ()
        yield (
            f"{self.unfamiliar:,} of {counted(self.rows, 'row')} flagged unfamiliar; with no "
            f"shift, about {self.false_alarms:.0%} are."
        )

    def too_many(self, unfamiliar: int, gap: float, batches: int = 1) -> bool:
        """Whether so many of the rows so far is beyond chance, and beyond the rate by this gap."""
        size = min(self.sizes)
        # The true rate of false alarms is itself uncertain, as the limit came from a sample.
        beyond = max(int((size + 1) * self.false_alarms), 1)
        p = scipy.stats.betabinom.sf(unfamiliar - 1, self.rows, beyond, size + 1 - beyond)
        alpha = _ALPHA / (len(self.counts) + 1) / batches
        return bool(p < alpha) and unfamiliar / self.rows > self.false_alarms + gap
