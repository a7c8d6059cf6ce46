"""What a model keeps of its training rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.input_spec import InputSpec
from dubito.core.repeats import distinct
from dubito.core.rows import RowInfo, Rows
from dubito.core.splits import folds_of
from dubito.core.tensor_batch import InputBatch
from dubito.data.embedded import EmbeddedFrame
from dubito.data.inputs import Inputs, Table
from dubito.data.preprocessed import Preprocessed
from dubito.data.sources import InMemory, Stream, sample_of, sample_positions
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.methods.shift.alterations import USUAL, AlterationDetector, has_texture, most_images
from dubito.storage.records import OPTIONAL, Record, stored_as
from dubito.use.drift.background import Background, has_columns
from dubito.use.drift.neighbours import Activations, Directions, Layers, Neighbours, View
from dubito.use.drift.outliers import OutlierDetector, Pairs
from dubito.use.drift.plain import as_read, named_values, plain_features
from dubito.use.drift.profile import Profile

FEWEST_ROWS = 10
_ROWS, _IMAGES, _VALUES = 10_000, 2000, 2**21
_NETWORK_ROWS = 2000
_FOLDS = 5
# A third of them set the limit, and a limit at 1% takes a hundred. More add little to it.
_FEWEST_PICTURES, _ENOUGH = 300, 500
_PICTURES_AT_ONCE = 32


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Record, kind="reference", holds_rows=False):
    """Summaries of a sample of the training rows."""

    profiles: tuple[Profile, ...] = ()
    detector: OutlierDetector | None = field(default=None, metadata=stored_as("familiar"))
    """For plain columns or pixels."""
    scale: Tensor | None = None
    """What the detector's features are divided by, so that none outweighs the others."""
    neighbours: tuple[Neighbours, ...] | None = field(default=None, metadata=OPTIONAL)
    """For each backbone's features, or for those of a user's module."""
    background: Background | None = field(default=None, metadata=OPTIONAL)
    """For a table."""
    alterations: AlterationDetector | None = field(default=None, metadata=OPTIONAL)
    """For pictures, where there are enough. It then takes the place of the `detector`."""

    @property
    def measures(self) -> tuple[Neighbours | AlterationDetector, ...]:
        """Those whose distances have a profile, so that a batch's can be compared."""
        return (*(self.neighbours or ()), *filter(None, [self.alterations]))

    def __post_init__(self) -> None:
        if self.scale is not None and self.scale.ndim != 1:
            raise ValueError("its scale is no vector")

    @classmethod
    def of(
        cls,
        source: InMemory | Stream,
        inputs: Inputs,
        network: Layers | None = None,
        info: RowInfo | None = None,
        classes: Tensor | None = None,
        learned: AlterationDetector | None = None,
    ) -> Reference | None:
        """None if the rows are too few, or if there is nothing to compare them on.

        With groups or times in `info`, the limits are set by new groups or by later rows.
        `classes` has a number for each row's. `learned` is the model's own detector, if any.
        """
        info = info or RowInfo()
        if source.rows is not None and source.rows < FEWEST_ROWS:
            return None
        spec = network.data.inputs if network and network.data else inputs.spec
        if not inputs.shape:
            spec = inputs.spec_of(inputs.encode(next(source.chunks())[0][:1]))
        found, neighbours = cls(), list[Neighbours]()
        plain = spec.is_table or (spec.is_image and spec.is_continuous)
        if plain and source.rows and not isinstance(inputs, Preprocessed):
            many = has_texture(spec) and source.rows >= _FEWEST_PICTURES
            given = source, inputs, spec, info
            found = _of_pictures(*given, learned) if many else _of_inputs(*given)
        if isinstance(inputs, EmbeddedFrame):
            neighbours += _of_backbones(source, inputs, info, classes)
        elif network and not (spec.is_table and found.detector):
            neighbours += _of_network(source, inputs, spec, network, classes)
        if (spec.is_table or isinstance(inputs, Table)) and has_columns(inputs):
            found = replace(found, background=Background.of(source, inputs, spec.shape[0]))
        found = replace(found, neighbours=(*neighbours,) or None)
        profiles = (Profile.of(one.name, pd.Series(one.scores.numpy())) for one in found.measures)
        found = replace(found, profiles=(*found.profiles, *profiles))
        return found if found.profiles else None


def distance_name(source: str) -> str:
    """What a report calls the distances in a column's or a network's features."""
    return f"{source} (distance from training)"


def _pairs(info: RowInfo, positions: np.ndarray) -> Pairs:
    """Folds of the rows at these positions, unless any division at random will do."""
    if info.independent:
        return []
    strata = torch.zeros(len(positions), dtype=torch.int64)
    with suppress(DubitoError):  # The sample may hold one group alone.
        pairs = folds_of(info.take(torch.from_numpy(positions)), strata, _FOLDS, 0).pairs()
        return [(kept, held) for kept, held in pairs if len(kept) >= FEWEST_ROWS // 2]
    return []


def _of_inputs(
    source: InMemory | Stream, inputs: Inputs, spec: InputSpec, info: RowInfo
) -> Reference:
    size = math.prod(spec.shape)
    if size == spec.embedded:
        return Reference()
    most = _IMAGES if spec.is_image else min(max(_VALUES // (size - spec.embedded), 200), _ROWS)
    chunks = sample_of(source, most, max(_VALUES // size, 1))
    frames, features = [], []
    for chunk in chunks:
        encoded = inputs.encode(chunk := as_read(inputs, chunk))
        frames.append(named_values(inputs, chunk, encoded))
        features.append(plain_features(inputs, encoded))
    values, x = pd.concat(frames), torch.cat(features).numpy()
    scale = np.ones(x.shape[1]) if isinstance(inputs, Frame) else x.std(0)
    if spec.is_image:
        # A corner that is always dark should not become all-important.
        scale = np.maximum(scale, np.median(scale))
    scale[scale == 0] = 1
    names = [name for name in values if name not in inputs.backbones]
    profiles = tuple(Profile.of(name, values[name]) for name in names)
    detector = OutlierDetector.of(x / scale, _pairs(info, sample_positions(source.rows or 0, most)))
    return Reference(profiles, detector, torch.tensor(scale))


def _of_pictures(
    source: InMemory | Stream,
    inputs: Inputs,
    spec: InputSpec,
    info: RowInfo,
    learned: AlterationDetector | None,
) -> Reference:
    """Few large ones fit in memory, so those that set the limit are read a few at a time."""
    most, rows = most_images(spec), source.rows or 0
    total = min(max(most, 3 * _ENOUGH), rows)

    def pictures(places: np.ndarray) -> Iterator[Tensor]:
        count = int(places.max()) + 1
        chosen = torch.from_numpy(np.isin(np.arange(count), places)).split(_PICTURES_AT_ONCE)
        pairs = zip(sample_of(source, count, _PICTURES_AT_ONCE), chosen, strict=True)
        return (inputs.encode(chunk)[wanted] for chunk, wanted in pairs if wanted.any())

    places = np.arange(total)
    values = pd.concat(named_values(inputs, None, x) for x in pictures(places[:_IMAGES]))
    if not (learned and learned.kinds == USUAL and len(learned.scores) >= min(total // 3, _ENOUGH)):
        cut, folds = min(total // 3, _IMAGES), _pairs(info, sample_positions(rows, total))
        kept, held = folds[-1] if folds else (places[cut:], places[:cut])
        known, unseen = (torch.cat([*pictures(np.asarray(own)[:most])]) for own in (kept, held))
        learned = AlterationDetector.of(known, unseen)
        if len(held) > most:
            scores = torch.cat([*map(learned.distances, pictures(np.asarray(held)))])
            learned = replace(learned, scores=scores.sort().values.float())
    return Reference(tuple(Profile.of(name, values[name]) for name in values), alterations=learned)


def _of_backbones(
    source: InMemory | Stream, inputs: EmbeddedFrame, info: RowInfo, classes: Tensor | None
) -> Iterator[Neighbours]:
    most = min(max(_VALUES // inputs.spec.embedded, _IMAGES), _ROWS)
    (table,) = sample_of(source, most, most)
    x = inputs.encode(table)
    for column, (start, stop) in inputs.spans().items():
        present = table[column.name].notna().to_numpy(copy=True)
        positions = torch.from_numpy(sample_positions(source.rows or 0, most)[present])
        own = None if classes is None else classes[positions]
        between = stop - column.backbone.colours
        views = {column.name: Directions(start, between)}
        views |= {"colours": Directions(between, stop)} if between < stop else {}
        for name, view in views.items():
            points = view(x[torch.from_numpy(present)])
            yield from _among(distance_name(name), view, points, own, info.take(positions))


def _of_network(
    source: InMemory | Stream,
    inputs: Inputs,
    spec: InputSpec,
    network: Layers,
    classes: Tensor | None,
) -> Iterator[Neighbours]:
    def encoded(rows: Rows) -> Iterator[InputBatch]:
        return (x for x, _ in rows.thinned(_NETWORK_ROWS).chunks(64))

    def parts(chunks: Iterator[InputBatch]) -> list[Tensor]:
        assert activations is not None
        each = [activations.parts(x, network.device) for x in chunks]
        return [torch.cat(layer) for layer in zip(*each, strict=True)]

    data = network.data
    known = (
        encoded(data.train) if data else map(inputs.encode, sample_of(source, _NETWORK_ROWS, 64))
    )
    first = next(known)
    try:
        if (activations := Activations.of(network, spec, first)) is None:
            return
        features = parts(itertools.chain([first], known))
        unseen = parts(encoded(data.validation)) if data and data.validation else None
    except (RuntimeError, KeyError, ValueError):  # Its layers or their sizes vary with the rows.
        return
    activations = activations.scaled_to(features)
    points = activations.points(features), activations.points(unseen) if unseen else None
    if data:
        y = data.train.thinned(_NETWORK_ROWS).y
        classes = data.splitter.strata(y) if data.splitter.strata else None
    elif classes is not None:
        classes = classes[sample_positions(source.rows, _NETWORK_ROWS)] if source.rows else None
    name = distance_name("features")
    yield from _among(name, activations, points[0], classes, RowInfo(), points[1])


def _among(
    name: str,
    seen: View,
    points: Tensor,
    classes: Tensor | None,
    info: RowInfo,
    unseen: Tensor | None = None,
) -> Iterator[Neighbours]:
    """Without copies, which would make ordinary new rows look far away."""
    if len(points) and len(first := distinct(points)[0]) >= FEWEST_ROWS:
        first = first[points[first, 0].argsort()]  # So that the rows' order makes no difference.
        own = torch.zeros_like(first) if classes is None else classes[first]
        yield Neighbours.of(name, seen, points[first], own, unseen, _pairs(info, first.numpy()))
