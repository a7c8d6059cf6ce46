"""What a model keeps of its training rows, and the watch that holds new rows against it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional as F

from dubito.data.inputs import Inputs, Table
from dubito.data.sources import InMemory, Stream
from dubito.data.tables.columns import Category, Date
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.drift.outliers import OutlierDetector
from dubito.drift.profile import Profile
from dubito.errors import DubitoError, counted
from dubito.storage.records import Record, stored_as

# A batch has shifted if a test at this level says so, and a share has moved by this much.
_ALPHA, _GAP, _UNFAMILIAR_GAP = 0.01, 0.1, 0.04
_ROWS, _VALUES, _FEWEST_ROWS = 10_000, 2**21, 10
_THUMBNAIL = 8


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Record, kind="reference"):
    """Summaries of a sample of the training rows. It holds no row."""

    profiles: tuple[Profile, ...]
    detector: OutlierDetector = field(metadata=stored_as("familiar"))
    scale: Tensor
    """What the features are divided by, so that none outweighs the others."""

    @classmethod
    def of(cls, source: InMemory | Stream, inputs: Inputs) -> Reference | None:
        """None for inputs that are neither a table nor images, or that cannot be sampled."""
        spec = inputs.spec
        images = spec.is_image and spec.is_continuous
        if (source.rows or 0) < _FEWEST_ROWS or not (images or spec.is_table):
            return None
        most = 2000 if images else min(max(_VALUES // inputs.shape[0], 200), _ROWS)
        rows = np.random.default_rng(0).permutation(source.rows or 0)[:most]
        step = max(_VALUES // int(np.prod(inputs.shape)), 1)
        groups = np.split(rows, range(step, len(rows), step))
        if isinstance(source, InMemory):
            chunks: Any = (getattr(source.x, "iloc", source.x)[group] for group in groups)
        else:
            chunks = (x for x, _ in source.fetch((0, group.tolist()) for group in groups))
        frames, features = zip(*(_view(inputs, chunk) for chunk in chunks), strict=True)
        values, x = pd.concat(frames), np.concatenate(features)
        scale = np.ones(x.shape[1]) if isinstance(inputs, Frame) else x.std(0)
        if images:
            # A corner that is always dark should not become all-important.
            scale = np.maximum(scale, np.median(scale))
        scale[scale == 0] = 1
        profiles = tuple(Profile.of(name, values[name]) for name in values)
        return cls(profiles, OutlierDetector.of(x / scale), torch.tensor(scale))


class DriftMonitor:
    """Takes new rows a chunk at a time, in memory that does not grow."""

    def __init__(self, inputs: Inputs, reference: Reference | None) -> None:
        if reference is None:
            raise DubitoError(
                "This model has no summary of its training rows to compare with. Fit it again, on "
                f"{_FEWEST_ROWS} or more rows of a table or images."
            )
        self.inputs, self.reference = inputs, reference
        self.unseen_values = UnseenValues(inputs) if isinstance(inputs, Frame) else None
        self.counts = [np.zeros(len(profile.counts), int) for profile in reference.profiles]
        self.rows = self.unfamiliar = 0

    def add(self, chunk: Any) -> np.ndarray:
        """Count these rows, and flag the unfamiliar ones. No flag depends on another row."""
        flags = []
        for part, _ in InMemory(chunk).chunks(self.inputs.shape):
            values, x = _view(self.inputs, part, self.rows)
            far = self.reference.detector.flags((x / self.reference.scale.numpy()).clip(-1e9, 1e9))
            flags.append(far | self.unseen_values.add(values) if self.unseen_values else far)
            for counts, profile in zip(self.counts, self.reference.profiles, strict=True):
                counts += profile.count(values[profile.name])
            self.rows += len(x)
            self.unfamiliar += int(flags[-1].sum())
        return np.concatenate(flags)

    def drift(self) -> pd.DataFrame:
        """Each column's largest change so far, with those that drifted first."""
        profiles = self.reference.profiles
        alpha = _ALPHA / (len(profiles) + 1)
        changes = [each.change(n, alpha) for each, n in zip(profiles, self.counts, strict=True)]
        frame = pd.DataFrame(changes, pd.Index([each.name for each in profiles], name="column"))
        gaps = (frame["now"] - frame["before"]).abs()
        frame.insert(0, "drifted", (frame["p"] < alpha) & (gaps >= _GAP))
        frame["p"] = (frame["p"] * (len(profiles) + 1)).clip(upper=1)
        frame = frame.rename(columns={"what": "rows", "before": "training", "now": "new"})
        return frame.iloc[np.lexsort((-gaps, ~frame["drifted"]))]

    def warning(self) -> str | None:
        """A few sentences, if the batch has shifted."""
        drifted = self.drift().query("drifted")
        if not len(drifted) and not self._too_many_unfamiliar():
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
            f"shift, about {self.reference.detector.false_alarms:.0%} are."
        )

    def _too_many_unfamiliar(self) -> bool:
        detector = self.reference.detector
        # The true rate of false alarms is itself uncertain, as the limit came from a sample.
        beyond = max(int((detector.rows + 1) * detector.false_alarms), 1)
        p = stats.betabinom.sf(self.unfamiliar - 1, self.rows, beyond, detector.rows + 1 - beyond)
        alpha = _ALPHA / (len(self.counts) + 1)
        return p < alpha and self.unfamiliar / self.rows > detector.false_alarms + _UNFAMILIAR_GAP


def _view(inputs: Inputs, chunk: Any, start: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows as columns that a person can name, and as features to measure distance in."""
    if isinstance(inputs, Frame):
        return _view_frame(inputs, inputs.read(chunk, start))
    x = inputs.encode(chunk, start).double()
    if inputs.spec.is_image:
        return _view_images(x)
    values = x.numpy()
    if isinstance(inputs, Table) and inputs.mean is not None and inputs.scale is not None:
        values = (x * inputs.scale + inputs.mean).numpy()
    names = getattr(inputs, "columns", None) or [*map(str, range(x.shape[1]))]
    return pd.DataFrame(values, columns=names), x.numpy()


def _view_frame(frame: Frame, values: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    x = frame.encode(values).double().numpy()
    # A new date is expected, and says nothing about the row.
    x[:, np.repeat([isinstance(c, Date) for c in frame.used], [c.width for c in frame.used])] = 0
    for column in frame.used:
        if isinstance(column, Category):
            values[column.name] = column.as_trained(values[column.name])
    return values, x


def _view_images(x: Tensor) -> tuple[pd.DataFrame, np.ndarray]:
    steps = [x.diff(dim=axis).abs().sum((1, 2, 3)) / x[0].numel() for axis in (2, 3)]
    measures = {
        "brightness": x.mean((1, 2, 3)),
        "contrast": x.std((1, 2, 3), correction=0),
        "sharpness": steps[0] + steps[1],
    }
    thumbnails = F.adaptive_avg_pool2d(x, _THUMBNAIL).flatten(1)
    # Blur and noise hardly show in a thumbnail.
    textures = (torch.stack([measures["contrast"], *steps], 1) + 1e-3).log()
    values = pd.DataFrame({name: each.numpy() for name, each in measures.items()})
    return values, torch.cat([thumbnails, textures], 1).numpy()
