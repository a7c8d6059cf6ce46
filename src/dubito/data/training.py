"""From `fit`'s X and y to encoded rows."""

import itertools
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import each_row_of, to_targets
from dubito.core.rows import RowInfo, Rows, TensorRows
from dubito.core.tensor_batch import layout_of, tensors_in
from dubito.data.inputs import Inputs, recognise
from dubito.data.sources import InMemory, Stream
from dubito.data.streamed import IndexedRows, IteratedRows
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.uncertainty.likelihoods.base import Likelihood


def scan(
    source: InMemory | Stream,
    y: Any,
    module_dtype: Callable[[Tensor], torch.dtype] | None,
    pretrained: bool,
    known: Inputs | None = None,
    weight: np.ndarray | None = None,
) -> tuple[Inputs, np.ndarray]:
    """One pass over the training data: how to read its inputs, if not `known`, and its targets."""
    chunks = source.chunks()
    first = next(chunks)
    if y is None and first[1] is None:
        raise _no_targets()
    targets, rows = [], 0

    def inputs_only() -> Iterator[Any]:
        nonlocal rows
        for x, chunk_y in itertools.chain([first], chunks):
            targets.append(chunk_y)
            rows += len(x)
            yield x

    inputs: Inputs
    # A user's module has its own width, so its columns cannot be expanded or dropped.
    if known is not None:
        inputs, rows = known, source.rows or 0
        targets = [source.y if isinstance(source, InMemory) else None]
    elif source.table is not None and not module_dtype:
        inputs, rows = Frame.of(source.table), len(source.table)
        targets = [source.y]  # type: ignore[union-attr]
    else:
        inputs = recognise(first[0], module_dtype, pretrained).learn(inputs_only(), weight)
    if y is None:
        return inputs, _one_a_row(np.concatenate(targets), rows)  # type: ignore[arg-type]
    return inputs, _one_a_row(to_targets(y, sklearn.exceptions.DataConversionWarning), rows)


def check_targets(source: InMemory | Stream, y: Any) -> None:
    """Refuse targets that are missing or too few, where that shows without reading the rows."""
    if y is None and isinstance(source, InMemory) and source.y is None:
        raise _no_targets()
    if isinstance(y, str):
        raise DubitoError(
            f"y is the text {y!r}, and no targets. To predict that column, give "
            f"X.drop(columns={y!r}) and X[{y!r}]."
        )
    if isinstance(y, Sized):
        _one_a_row(np.empty(len(y)), source.rows)


def _no_targets() -> DubitoError:
    return DubitoError(
        "fit requires y to be passed, but the target y is None. "
        "Give y, a dataset of (x, y) pairs, or a folder with a folder for each class."
    )


def targets_of(source: InMemory | Stream, y: Any) -> np.ndarray:
    """`y` as a column for each target, or else the targets that a dataset holds."""
    found = [targets for _, targets in source.chunks() if targets is not None] if y is None else []
    if y is None and not found:
        raise DubitoError("The targets are missing. Give y, or a dataset of (x, y) pairs.")
    return _one_a_row(np.concatenate(found) if found else to_targets(y), source.rows)


def encode(
    source: InMemory | Stream,
    inputs: Inputs,
    likelihood: Likelihood,
    y: np.ndarray,
    info: RowInfo | None = None,
) -> Rows:
    """The rows as the loop reads them."""
    return encode_with_values(source, inputs, likelihood, y, info)[0]


def encode_with_values(
    source: InMemory | Stream,
    inputs: Inputs,
    likelihood: Likelihood,
    y: np.ndarray,
    info: RowInfo | None = None,
) -> tuple[Rows, Tensor | None]:
    """And the `values` of a table in memory."""
    targets, chunk = likelihood.encode(y), next(source.chunks(inputs.shape))[0]
    info = info or RowInfo()
    inputs.check_kind(chunk)
    first = inputs.encode(chunk[:1])
    spec = inputs.spec_of(first)
    if isinstance(source, Stream):
        if not source.indexed:
            everything = torch.ones(len(y), dtype=torch.bool)
            return IteratedRows(source, inputs, likelihood, everything, targets, spec, info), None
        rows = IndexedRows(source, inputs, torch.arange(len(y)), targets, spec, info)
        if y.ndim == 3:
            rows = replace(rows, encode_masks=partial(_encoded_masks, likelihood))
        # Row by row, since batches of several may all be padded to the same limit.
        layouts = {layout_of(x, 1) for x, _ in rows.thinned(64).chunks(1)}
        ragged = len(layouts | {layout_of(first, 1)}) > 1
        return replace(rows, spec=replace(spec, ragged=ragged)), None
    # Filled a chunk at a time, so that the rows are never held twice.
    x, start, values = first[torch.zeros(len(y), dtype=torch.int64)], 0, None
    for chunk, _ in source.chunks(inputs.shape):
        encoded, own = inputs.encode_with_values(chunk, start)
        for whole, part in zip(tensors_in(x), tensors_in(encoded), strict=True):
            whole[start : start + len(chunk)] = part
        if own is not None:
            values = own.new_empty(len(y), own.shape[1]) if values is None else values
            values[start : start + len(chunk)] = own
        start += len(chunk)
    return TensorRows(x, targets, spec, info), values


def _encoded_masks(likelihood: Likelihood, masks: np.ndarray) -> Tensor:
    return likelihood.encode(np.stack(list(each_row_of(masks))))


def _one_a_row(targets: np.ndarray, rows: int | None) -> np.ndarray:
    if rows not in (None, len(targets)):
        raise DubitoError(f"X has {rows} rows but y has {len(targets)}. Give one target a row.")
    return targets
