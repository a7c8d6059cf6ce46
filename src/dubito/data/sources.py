"""Whatever a user passes as X, readable a chunk at a time."""

from __future__ import annotations

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from types import GeneratorType
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy
import torch
from torch.utils import data

from dubito.arrays import to_numpy, to_targets, to_weights
from dubito.core.dictionary import as_records, keys_of
from dubito.core.seeds import derive, seeded
from dubito.data import hugging_face
from dubito.data.folders import folder_labels, list_images
from dubito.data.frames import as_pandas
from dubito.data.hugging_face import TARGET_KEYS
from dubito.data.image_files import is_image
from dubito.data.items import are_items, as_items, objects
from dubito.errors import DubitoError

Chunk = tuple[Any, np.ndarray | None]
"""Inputs as an array or a DataFrame, and their targets if the source has any."""

_CHUNK_VALUES = 2**21
_STREAM_ROWS = 256


@dataclass(frozen=True, eq=False)
class InMemory:
    """An array of rows or of items, or a DataFrame, with the targets if they came with it."""

    x: Any
    y: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def table(self) -> pd.DataFrame | None:
        return self.x if isinstance(self.x, pd.DataFrame) else None

    def take(self, rows: np.ndarray) -> InMemory:
        """Those that an index or a mask picks."""
        x = getattr(self.x, "iloc", self.x)[rows]
        return InMemory(x, None if self.y is None else self.y[rows])

    def chunks(self, encoded: tuple[int, ...] = ()) -> Iterator[Chunk]:
        """Every row once, in order. `encoded` is the shape that a row will grow to."""
        width = max(math.prod(self.x.shape[1:]), math.prod(encoded))
        size = min(max(_CHUNK_VALUES // width, 1), 2**16)
        if 0 < self.rows <= size:
            yield self.x, self.y
            return
        rows = getattr(self.x, "iloc", self.x)
        for start in range(0, self.rows, size):
            part = slice(start, start + size)
            yield rows[part], None if self.y is None else self.y[part]


def _collate(items: list[Any]) -> Any:
    parts = [item if isinstance(item, tuple | list) else (item,) for item in items]
    if (things := as_items([part[0] for part in parts])) is not None:
        return things, *([part[1] for part in parts] for _ in parts[0][1:])
    return data.default_collate([_with_arrays(item) for item in items])


def _with_arrays(item: Any) -> Any:
    """torch would collate a dictionary's lists place by place, which puts the rows last."""
    if isinstance(item, Mapping):
        return {key: np.array(v) if isinstance(v, list) else v for key, v in item.items()}
    paired = isinstance(item, tuple | list) and item and isinstance(item[0], Mapping)
    return (_with_arrays(item[0]), *item[1:]) if paired else item


@dataclass(frozen=True, eq=False)
class Stream:
    """A torch Dataset. It is read again every epoch, so it may be large or transform at random."""

    dataset: Any
    workers: int = 0
    collate: Any = _collate
    worker_init: Callable[[int], None] | None = None
    context: Any = None
    """How the workers are started."""
    turn_rows: int = _STREAM_ROWS
    """How many rows each worker of an IterableDataset gives in turn, which settles their order."""

    table = None

    @property
    def indexed(self) -> bool:
        return not isinstance(self.dataset, data.IterableDataset)

    @property
    def rows(self) -> int | None:
        return len(self.dataset) if self.indexed else None

    def chunks(self, encoded: tuple[int, ...] = ()) -> Iterator[Chunk]:
        """Every row once, in order, with the same random draws each time."""
        if self.rows is not None:
            groups = torch.arange(self.rows).split(_STREAM_ROWS)
            yield from self.fetch((derive(i), group.tolist()) for i, group in enumerate(groups))
            return
        loader = self._loader(self.dataset, batch_size=self.turn_rows, collate_fn=self.collate)
        with seeded("start"):
            batches = iter(loader)
        first = None
        for number in itertools.count():
            with seeded(number):
                batch = next(batches, None)
            if batch is None:
                if number == 0:
                    raise DubitoError("The dataset gave no rows. Make it restart for each pass.")
                return
            chunk = _split(batch)
            if number == 0:
                first = chunk[0]
            elif number == 1 and self.workers > 1 and len(chunk[0]) > 1:
                _check_sharded(first, chunk[0])
            yield chunk

    def fetch(self, requests: Iterable[tuple[int, list[int]]]) -> Iterator[Chunk]:
        """The rows at each list of positions; its seed decides their random transforms."""
        batches = _Batches(self.dataset, self.collate)
        return map(_split, self._loader(batches, batch_size=None, sampler=requests))

    def _loader(self, dataset: Any, **options: Any) -> Iterable[Any]:
        # With no generator of its own, a DataLoader draws from the global one.
        options["generator"] = torch.Generator()
        if self.workers:
            start = partial(_start_worker, self.worker_init)
            options |= {"worker_init_fn": start, "multiprocessing_context": self.context}
        return data.DataLoader(dataset, num_workers=self.workers, **options)


def _start_worker(start: Callable[[int], None] | None, worker: int) -> None:
    info = data.get_worker_info()
    if info is not None and isinstance(info.dataset, _Batches):
        # The user's code looks there for its own dataset.
        object.__setattr__(info, "dataset", info.dataset.dataset)
    if start:
        start(worker)


def _check_sharded(first: Any, second: np.ndarray) -> None:
    if np.array_equal(first, second):
        warnings.warn(
            "The DataLoader's workers give the same rows, so each row is read several times. "
            "Shard the dataset, or use num_workers=0.",
            stacklevel=2,
        )


def sample_of(source: InMemory | Stream, most: int, step: int) -> Iterator[Any]:
    """Some rows at random, `step` at a time; or the first of those that cannot be indexed."""
    if source.rows is None:
        return (x for x, _ in itertools.islice(source.chunks(), math.ceil(most / _STREAM_ROWS)))
    rows = sample_positions(source.rows, most)
    groups = np.split(rows, range(step, len(rows), step))
    if isinstance(source, InMemory):
        return (getattr(source.x, "iloc", source.x)[group] for group in groups)
    return (x for x, _ in source.fetch((0, group.tolist()) for group in groups))


def sample_positions(rows: int, most: int) -> np.ndarray:
    """Which of so many rows `sample_of` takes."""
    return np.random.default_rng(0).permutation(rows)[:most]


def open_source(X: Any, dictionaries: bool = False) -> InMemory | Stream:
    """Recognise an array, table, Dataset or DataLoader, images or texts, or a folder.

    For a module that may take `dictionaries`, those stay as they are and do not count as tables.
    """
    if isinstance(X, InMemory | Stream):
        return X
    if isinstance(X, str | os.PathLike):
        return _folder(os.fspath(X))
    if hugging_face.is_dataset(X):
        if dictionaries and hugging_face.holds_tensors(X):
            return _checked(Stream(X))
        return _held(*hugging_face.table_of(X))
    X = as_pandas(list(X) if isinstance(X, GeneratorType | map | filter) else X, dictionaries)
    if (items := as_items(X)) is not None:
        return InMemory(items)
    if isinstance(X, data.DataLoader):
        draw_weights(X)
        usual = X.collate_fn is data.default_collate
        if usual and _tensors(X.dataset):
            return open_source(X.dataset)
        collate, start = _collate if usual else X.collate_fn, X.worker_init_fn
        rows = cast(int, X.batch_size) if X.num_workers > 1 else _STREAM_ROWS
        return _checked(
            Stream(X.dataset, X.num_workers, collate, start, X.multiprocessing_context, rows)
        )
    sparse = hasattr(X, "toarray") and scipy.sparse.issparse(X)
    if isinstance(X, Mapping) and not sparse:
        return _held(*_split(X))
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        return Stream(X)
    if isinstance(X, data.Dataset):
        tensors = _tensors(X)
        return _held(*_split(tensors)) if tensors else _checked(Stream(X))
    if sparse:
        if math.prod(X.shape) > 2**28:
            raise DubitoError(
                f"X is a sparse matrix of shape {X.shape}, too large to make dense. "
                "Reduce its columns first, for instance with TruncatedSVD."
            )
        X = X.toarray()
    return _held(X if isinstance(X, pd.DataFrame) else to_numpy(X, "X"))


def draw_weights(X: Any) -> np.ndarray | None:
    """How often a DataLoader draws each row, unless all alike. Other samplers are refused."""
    if not isinstance(X, data.DataLoader):
        return None
    sampler, dataset = cast(Any, X.sampler), cast(Any, X.dataset)
    if X.batch_size is not None:
        if isinstance(dataset, data.IterableDataset):
            return None
        if isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement:
            return to_weights(sampler.weights, len(dataset), "the sampler's weight")
        each_once = data.SequentialSampler | data.RandomSampler | data.WeightedRandomSampler
        if isinstance(sampler, each_once) and len(sampler) == len(dataset):
            return None
    raise DubitoError(
        "dubito draws its own batches, so it cannot follow this DataLoader's sampler. Pass the "
        "dataset, or a Subset of it. A WeightedRandomSampler with replacement is followed."
    )


def _folder(path: str) -> InMemory:
    if not (os.path.isdir(os.path.expanduser(path)) or is_image(path)):
        raise DubitoError(
            f"X is the one string {path[:60]!r}, which is no folder of images. Give texts as a "
            "list, and read a table with pandas."
        )
    say = partial(warnings.warn, stacklevel=2)
    files = list_images(path, say)
    classes = all("/" in name for name in files)
    return InMemory(
        objects(files.values()),
        np.array(folder_labels(path, list(files), say)) if classes else None,
    )


def _checked(stream: Stream) -> Stream:
    if stream.indexed and not (isinstance(stream.dataset, Sized) and len(stream.dataset)):
        raise DubitoError("The dataset is empty or has no __len__. Give it rows and a length.")
    return stream


def _held(x: Any, y: np.ndarray | None = None) -> InMemory:
    if x.ndim < 2 and not keys_of(x):
        raise DubitoError(
            f"X must have an axis for rows and one for columns; got shape {x.shape}. Reshape your "
            "data: X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if 0 in x.shape:
        what = "feature(s)" if len(x) else "row(s)"
        raise DubitoError(f"X has 0 {what} (shape={x.shape}) while a minimum of 1 is required.")
    return InMemory(x, y)


def _tensors(dataset: Any) -> list[torch.Tensor]:
    """The tensors behind a dataset that is nothing but tensors, which need no DataLoader."""
    if type(dataset) is data.Subset:
        return [tensor[torch.as_tensor(dataset.indices)] for tensor in _tensors(dataset.dataset)]
    return list(dataset.tensors) if type(dataset) is data.TensorDataset else []


def _split(batch: Any) -> Chunk:
    parts = batch if isinstance(batch, list | tuple) else [batch]
    if len(parts) > 2 or not isinstance(parts[0], torch.Tensor | np.ndarray | Mapping):
        raise DubitoError(
            "Each item of a dataset must be (x, y), or x alone, with x a tensor or a dictionary."
        )
    x, *targets = parts
    if isinstance(x, Mapping):
        targets += [x[key] for key in TARGET_KEYS if key in x]
        x = as_records({key: value for key, value in x.items() if key not in TARGET_KEYS})
    x = x if are_items(x) else to_numpy(x, "X")
    if not targets:
        return x, None
    y = to_numpy(targets[0], "y")
    return x, y if y.ndim > 2 else to_targets(targets[0])  # Those with more axes are masks.


@dataclass(frozen=True, eq=False)
class _Batches(data.Dataset[Any]):
    dataset: Any
    collate: Any

    def __getitem__(self, request: tuple[int, list[int]]) -> Any:
        seed, positions = request
        with seeded(seed):
            items = [self.dataset[position] for position in positions]
            try:
                return self.collate(items)
            except (TypeError, RuntimeError, KeyError) as error:
                raise DubitoError(
                    f"The dataset's items cannot form a batch ({error}). "
                    "Make it return tensors or arrays of one shape."
                ) from error


def in_memory(X: Any, dictionaries: bool) -> InMemory:
    """All of the rows at once. A Dataset is read into memory only if its rows are alike."""
    source = open_source(X, dictionaries)
    if isinstance(source, InMemory):
        return source
    inputs, targets = zip(*source.chunks(), strict=True)
    alike = len({(x.shape[1:], x.dtype) for x in inputs}) == 1
    y = None if targets[0] is None else np.concatenate(targets)
    return InMemory(np.concatenate(inputs) if alike else X, y)
