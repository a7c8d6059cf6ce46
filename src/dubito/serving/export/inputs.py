"""What the graph takes, how it encodes that, and some rows to trace and check it on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.dictionary import Entry, keys_of
from dubito.core.input_spec import InputKind
from dubito.core.tensor_batch import InputBatch, TensorBatch
from dubito.data.dense.embedded import PositionColumn, position_column
from dubito.data.embedded import EmbeddedFrame
from dubito.data.embedding import Embedder, item_of
from dubito.data.inputs import Inputs, Table
from dubito.data.items import objects
from dubito.data.preprocessed import Preprocessed
from dubito.data.sources import open_source
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.data.tables.reading import TEXT
from dubito.errors import DubitoError
from dubito.nets.backbones.base import NetworkBackbone
from dubito.serving.export import backbones, columns

_ROWS, _ROWS_FOR_A_BACKBONE = 32, 6


@dataclass(frozen=True, eq=False)
class GraphInputs:
    """The way into the graph."""

    feeds: dict[str, np.ndarray]
    """Some rows, for each of its inputs."""
    encoded: InputBatch
    """The same rows, as dubito encodes them."""
    encode: Callable[[Mapping[str, Tensor]], InputBatch]
    names: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each input, where they have names."""
    lookups: list[tuple[dict[str, float], float]] = field(default_factory=list)
    """For each column of text, the number that `encode` gets for each cell, and for any other."""
    token_inputs: list[str] = field(default_factory=list)
    """Those whose second axis may have any length."""
    defaults: dict[str, np.ndarray] = field(default_factory=dict)
    """One blank row, for each input that a caller may leave out."""
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """For each column of images or texts, how to get its inputs."""
    left_out: tuple[str, ...] = ()
    """The columns that it cannot read."""
    unseen: np.ndarray | bool = False
    """Which of the rows have a value that training never showed."""
    values: Tensor | None = None
    """The same rows' values, if they are a table's."""
    read_values: Callable[[Mapping[str, Tensor], Any], Tensor | None] = lambda given, x: None
    """From the graph's inputs and the encoded rows."""

    def first(self, rows: int) -> "GraphInputs":
        """With fewer rows, for inputs that are no table."""
        feeds = {name: x[:rows] for name, x in self.feeds.items()}
        return replace(self, feeds=feeds, encoded=self.encoded[:rows])


def graph_inputs(inputs: Inputs, example: Any) -> GraphInputs:
    """For a model that reads these inputs. Without an `example`, rows are made up."""
    chunk, rng = None, np.random.default_rng(0)
    if example is not None:
        chunk = next(iter(open_source(example, inputs.takes_dictionaries).chunks()))[0]
        # However few they are, the check must see another number of rows than the trace did.
        rows = _ROWS_FOR_A_BACKBONE if inputs.backbones else _ROWS
        chunk = chunk.take(np.arange(rows) % len(chunk), axis=0)
        inputs.check_kind(chunk)
    if isinstance(inputs, Preprocessed):
        return _of_preprocessed(inputs, chunk, rng)
    if column := position_column(inputs):
        return _of_positions(cast(EmbeddedFrame, inputs), column, rng)
    if isinstance(inputs, EmbeddedFrame):
        return _of_embedded(inputs, chunk, rng)
    if isinstance(inputs, Frame):
        return _of_frame(inputs, chunk, rng)
    if keys_of(chunk) or inputs.spec.kind is InputKind.DICTIONARY:
        batch = inputs.encode(
            _made_up_entries(inputs.spec.entries, rng) if chunk is None else chunk
        )
        return _of_dictionary(cast(TensorBatch, batch))
    x = _made_up(inputs, rng) if chunk is None else inputs.encode(chunk)
    if isinstance(inputs, Table):
        return _of_table(inputs, x)
    return GraphInputs({"x": x.numpy()}, x, lambda given: given["x"])


def _made_up(inputs: Inputs, rng: np.random.Generator) -> Tensor:
    if not inputs.shape:
        raise DubitoError(
            "This model does not know the shape of its inputs. Pass a few rows as example=."
        )
    dtype, shape = getattr(torch, inputs.dtype), (_ROWS, *inputs.shape)
    if not dtype.is_floating_point:
        return torch.from_numpy(rng.integers(0, 2, shape)).to(dtype)
    values = rng.normal(size=shape) if inputs.spec.is_table else rng.random(shape)
    return torch.from_numpy(values).to(dtype)


def _made_up_entries(entries: tuple[Entry, ...], rng: np.random.Generator) -> np.ndarray:
    records = np.empty(_ROWS, list(entries))
    for key, dtype, shape in entries:
        size = (_ROWS, *shape)
        if "float" in dtype:
            records[key] = rng.normal(size=size)
        else:
            # Any entry may be a mask, which must not hide the whole of a row.
            values = rng.integers(0, 2, size)
            values.reshape(_ROWS, -1)[:, 0] = 1
            records[key] = values
    return records


def _of_dictionary(batch: TensorBatch) -> GraphInputs:
    feeds = {key: x.numpy() for key, x in batch.entries.items()}
    return GraphInputs(feeds, batch, TensorBatch.of)


def with_any_length(inputs: GraphInputs) -> GraphInputs | None:
    """For a dictionary of tokens: the same, with their number left free. The rows lose one."""
    if not isinstance(batch := inputs.encoded, TensorBatch):
        return None
    entries = batch.entries
    lengths = [x.shape[1] for x in entries.values() if x.ndim == 2 and not x.is_floating_point()]
    if (length := max(lengths, default=0)) < 3:
        return None
    names = [key for key, x in entries.items() if x.shape[1:2] == (length,)]
    shorter = {key: x[:, :-1].contiguous() if key in names else x for key, x in entries.items()}
    return replace(_of_dictionary(TensorBatch.of(shorter)), token_inputs=names)


def _of_table(table: Table, x: Tensor) -> GraphInputs:
    mean, scale = table.mean, table.scale
    assert mean is not None
    assert scale is not None
    raw = (x * scale + mean).numpy()
    names = {"x": list(table.columns)} if table.columns else {}
    encoded, values = table.encode_with_values(raw)
    found = GraphInputs({"x": raw}, encoded, lambda given: table.features(given["x"]), names)
    return replace(found, values=values, read_values=lambda given, x: given["x"].double())


def _of_frame(frame: Frame, chunk: Any, rng: np.random.Generator) -> GraphInputs:
    if chunk is None:
        chunk = pd.DataFrame({c.name: columns.made_up(c, _ROWS, rng) for c in frame.used})
    values, categories = frame.read(chunk), frame.by_kind.get(TEXT, [])
    feeds = {holds: np.ascontiguousarray(x) for holds, x in frame.as_numbers(values).items()}
    if categories:
        texts = [c.as_trained(values[c.name]).fillna("").to_numpy(object) for c in categories]
        feeds[TEXT] = np.stack(texts, 1)
    encoded, numbers = frame.encode_with_values(values)
    return GraphInputs(
        feeds,
        encoded,
        lambda given: frame.features(_whole(given)),
        {holds: [c.name for c in group] for holds, group in frame.by_kind.items()},
        [*map(columns.lookup, categories)],
        unseen=UnseenValues(frame.plain()).add(values),
        values=numbers,
        read_values=lambda given, x: frame.values(_whole(given), x),
    )


def _whole(given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the mark that `columns.lookup` puts on a new level."""
    return {name: x.floor() if name == TEXT else x for name, x in given.items()}


def _of_preprocessed(inputs: Preprocessed, chunk: Any, rng: np.random.Generator) -> GraphInputs:
    door, rows = backbones.Door(inputs.backbone), _ROWS_FOR_A_BACKBONE
    items = backbones.made_up(door.backbone, rows, rng) if chunk is None else inputs.items(chunk)
    found = GraphInputs({}, inputs.encode(items), door.rows)
    return _with_door(found, inputs.name, door, items)


def _of_positions(
    frame: EmbeddedFrame, column: PositionColumn, rng: np.random.Generator
) -> GraphInputs:
    """A tagger's graph answers for each token. A word's answer is that of its first."""
    if not isinstance(backbone := column.backbone, NetworkBackbone):
        raise DubitoError(
            f"The graph would have to hold {backbone}. Export that with its own tools, or serve "
            "the model with dubito.load."
        )
    door, items = backbones.Door(backbone), backbones.made_up(backbone, _ROWS_FOR_A_BACKBONE, rng)

    def encode(given: Mapping[str, Tensor]) -> Tensor:
        return column.encode_features(*door.features(given))

    with torch.no_grad():
        encoded = encode({name: torch.from_numpy(x) for name, x in door.feeds(items).items()})
    # An image's encoding is checked against the one that predictions use.
    encoded = encoded if door.takes_tokens else frame.encode(items)
    return _with_door(GraphInputs({}, encoded, encode), column.name, door, items)


def _of_embedded(frame: EmbeddedFrame, chunk: Any, rng: np.random.Generator) -> GraphInputs:
    doors = {
        c: backbones.door_for(c.backbone, c.name, "" if frame.lone else f"{c.name}/", c.required)
        for c in frame.embedded
    }
    if chunk is None:
        rows = _ROWS_FOR_A_BACKBONE
        made = {c.name: columns.made_up(c, rows, rng) for c in frame.used}
        made |= {c.name: backbones.made_up(c.backbone, rows, rng) for c in frame.embedded}
        chunk = pd.DataFrame(made)
    table = frame.embed(chunk, Embedder())
    left_out = tuple(column.name for column, door in doors.items() if door is None)
    for name in left_out:
        table[name] = None

    def encode(given: Mapping[str, Tensor]) -> Tensor:
        # An input that was left out has one row, which stands for all.
        rows = torch.zeros(next(iter(given.values())).shape[0], 1, dtype=torch.float32)
        parts = [
            column.directions(*door.features(given)) if door else column.blank()
            for column, door in doors.items()
        ]
        return frame.joined(_whole(given), [rows + part for part in parts])

    found = replace(_of_frame(frame, table, rng), encode=encode, left_out=left_out)
    for column in frame.embedded:
        if not column.missing and column.name not in left_out:
            found = replace(found, unseen=found.unseen | table[column.name].isna().to_numpy())
    for column, door in doors.items():
        if door:
            items = objects(map(item_of, table[column.name]))
            found = _with_door(found, column.name, door, items, optional=not column.required)
    return found


def _with_door(
    inputs: GraphInputs, name: str, door: backbones.Door, items: np.ndarray, optional: bool = False
) -> GraphInputs:
    blank = door.feeds(objects([None, *items])) if optional else {}
    return replace(
        inputs,
        feeds=inputs.feeds | door.feeds(items),
        token_inputs=inputs.token_inputs + (door.names if door.takes_tokens else []),
        defaults=inputs.defaults | {key: values[:1] for key, values in blank.items()},
        preprocessing=inputs.preprocessing | {name: door.backbone.preprocessing()},
    )
