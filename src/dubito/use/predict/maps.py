"""From raw rows to an answer for each pixel or word, a few rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.core.tensor_batch import InputBatch
from dubito.data.dense.embedded import takes_words
from dubito.data.dense.masks import targets_of_rows
from dubito.data.dense.rows import items_in, name_of, sizes_of
from dubito.data.image_files import survey
from dubito.data.items import are_items, as_pixels, objects
from dubito.data.sources import InMemory, Stream
from dubito.engine.devices import resolve_device
from dubito.uncertainty.dense_prediction import DensePrediction, joined
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.maps import Map, Size, check_sizes, maps_in
from dubito.use.drift.watch import DriftMonitor
from dubito.use.predict.calibrated import Calibrated

# A prediction keeps so many bytes of its members' answers, and works the rest out again.
_MOST_KEPT = 2**28
_ITEMS_AT_ONCE = 16
# A wrapped module gets each image at its own size, up to this side.
_LONGEST_SIDE = 2048


class RowAnswer(NamedTuple):
    map: Map
    unfamiliar: bool
    item: Any
    """The row's image or sentence, unless it is in an array."""
    encoded: InputBatch


def answers(model: Calibrated, X: Any, monitor: DriftMonitor | None = None) -> Iterator[RowAnswer]:
    """One for each row of X, in order."""
    assert model.dense
    start = 0
    for chunk in _chunks(model, X):
        sizes, items = sizes_of(chunk, model.dense.of_images), items_in(chunk)
        flags = monitor.add(chunk) if monitor else np.zeros(len(chunk), bool)
        row = 0
        for x in _encoded(model, chunk, start):
            for place, own in enumerate(_maps(model, x, sizes[row : row + len(x)])):
                yield RowAnswer(own, bool(flags[row]), items and items[row], x[place : place + 1])
                row += 1
        start += row


def arrays(model: Calibrated, X: Any, compute: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    """What a function of a distribution gives for each position, in the shapes that users get."""
    each = [answer.map.arrays(compute) for answer in answers(model, X)]
    return {
        name: joined([own[name] for own in each], takes_words(model.inputs)) for name in each[0]
    }


def dense_prediction(model: Calibrated, X: Any) -> DensePrediction:
    """What `predict_dist` returns."""
    assert model.dense
    getters, kept = list[Callable[[], Map]](), 0
    for own, _, _, x in answers(model, X):
        kept += sum(tensor.nbytes for tensor in own.on_grid.tensors().values())
        is_kept = kept <= _MOST_KEPT
        getters.append(partial(_itself, own) if is_kept else partial(_again, model, x, own.size))
    return DensePrediction(getters, model.dense, takes_words(model.inputs))


def targets_for(model: Calibrated, source: InMemory | Stream, y: Any) -> Sequence[np.ndarray]:
    """Each row's masks or tags: those of y, or else those that the rows came with."""
    return targets_of_rows(source, y, model.likelihood.labels.tolist())


def with_targets(
    model: Calibrated, each: Iterator[RowAnswer], targets: Sequence[np.ndarray]
) -> Iterator[tuple[RowAnswer, Tensor]]:
    """Each answer with its row's encoded targets, which are checked against it."""
    for row, (answer, own) in enumerate(zip(each, targets, strict=True)):
        check_sizes(row, answer.map.size, own.shape, name_of(answer.item))
        yield answer, model.likelihood.encode(own)


def mean_of(own: Map, compute: Callable[[Distribution], Tensor]) -> float:
    """Over a row's positions. An empty sentence gets 0."""
    total = sum(float(compute(part).sum()) for _, part in own.parts())
    return total / max(int(np.prod(own.size)), 1)


def _chunks(model: Calibrated, X: Any) -> Iterator[Any]:
    """Image files go a few at a time, since nothing tells how large they will be."""
    for chunk in model.chunks(X):
        step = _ITEMS_AT_ONCE if are_items(chunk) else len(chunk)
        yield from (
            getattr(chunk, "iloc", chunk)[at : at + step] for at in range(0, len(chunk), step)
        )


def _encoded(model: Calibrated, chunk: Any, start: int) -> Iterator[InputBatch]:
    """As many rows at a time as the members' answers leave room for."""
    parts = [chunk]
    if are_items(chunk) and not model.inputs.shape:
        channels = survey(chunk).shape(1)[0]
        shapes = ((channels, *survey([item]).shape(_LONGEST_SIDE)[1:]) for item in chunk)
        parts = [as_pixels(objects([each]), s) for each, s in zip(chunk, shapes, strict=True)]
    for part in parts:
        x = model.inputs.encode(part, start, model.owner)
        # A module may take larger images than it was trained on.
        pixels = x[0, 0].numel() if isinstance(x, Tensor) and x.ndim == 4 else 0
        growth = max(pixels // model.likelihood.positions, 1)
        yield from x.split(max(model.rows_at_once // growth, 1))


@torch.no_grad()
def _maps(model: Calibrated, x: InputBatch, sizes: Sequence[Size | None]) -> list[Map]:
    return maps_in(model.judged(x.to(resolve_device(model.device)), None), sizes)


def _itself(own: Map) -> Map:
    return own


def _again(model: Calibrated, x: InputBatch, size: Size) -> Map:
    return _maps(model, x, [size])[0]
