"""Rows that are copies: of one another in training, or later of the rows that were trained on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from dubito.core.rows import RowInfo, Rows, TensorRows
from dubito.core.splits import joined_groups
from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.data.embedded import EmbeddedFrame
from dubito.data.inputs import Inputs
from dubito.data.tables.columns import Date
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.storage.records import Record

# Equal rows are a coincidence if independent columns would give each row this many twins.
_COINCIDENCE = 0.05
# Inputs repeat by nature if their targets differ in this share of the cases.
_OFTEN = 0.2
# A target that under this share of the rows have is not repeated by chance.
_RARE_TARGET = 0.01
# With two bits a row, 39% of all other rows pass the filter too.
_BITS_A_ROW = 2
# New rows may have as many twins in training as the training rows have among themselves. Beyond
# this share, those are taken to have been made by copying.
_MOST_REAL_COPIES = 0.4
# A batch is refused if chance explains it this seldom, so that a daily update never is by mistake.
_CHANCE = 1e-5
# Fewer distinct rows could not fill the folds.
_FEWEST_DISTINCT = 10
_PROJECTIONS, _VALUES_AT_ONCE = 64, 2**20


def fingerprints(
    inputs: Inputs, x: InputBatch, values: Tensor | None, ignored: tuple[int, ...] = ()
) -> np.ndarray:
    """A hash of each row, from a table's `values` less the `ignored` columns, or else from `x`."""
    if values is None or not (ignored or isinstance(inputs, Frame)):
        each = (t.float() if t.is_floating_point() else t for t in tensors_in(x))
        return _hashed([tensor.reshape(len(tensor), -1).numpy() for tensor in each])
    parts = [np.delete(values.numpy(), ignored, 1)]
    if isinstance(inputs, EmbeddedFrame):
        # A backbone's features vary a little with the batch, so only their rough direction counts.
        for column, (start, stop) in inputs.spans().items():
            signs = _mixed(np.arange(column.width * _PROJECTIONS)).reshape(column.width, -1) % 2
            centred = x[:, start:stop] - column.blank()
            parts.append((centred @ torch.from_numpy(signs - 0.5).float() > 0).numpy())
    return _hashed(parts)


def fingerprints_of(
    inputs: Inputs, rows: Rows, values: Tensor | None, ignored: tuple[int, ...]
) -> np.ndarray:
    """The same for all the training rows, some at a time."""
    size = max(_VALUES_AT_ONCE // max(math.prod(inputs.shape), 1), 1)
    size = size if isinstance(rows, TensorRows) else min(size, 256)
    found, start = [], 0
    for x, _ in rows.chunks(size):
        own = None if values is None else values[start : start + len(x)]
        found.append(fingerprints(inputs, x, own, ignored))
        start += len(x)
    return np.concatenate(found)


def with_targets(prints: np.ndarray, y: Tensor) -> np.ndarray:
    """The same, for the rows together with their encoded targets."""
    return _mixed(prints + _hashed([y.reshape(len(y), -1).numpy()]))


def serial_numbers(values: Tensor | None, inputs: Inputs) -> tuple[int, ...]:
    """The columns of whole numbers that never repeat, in which even copies may differ."""
    if values is None:
        return ()
    whole = (values[:1000] % 1 == 0).all(0).nonzero()[:, 0].tolist()
    columns = inputs.every_column if isinstance(inputs, Frame) else [None] * values.shape[1]
    found = [
        place
        for place in whole
        if not isinstance(columns[place], Date) and pd.Series(values[:, place].numpy()).is_unique
    ]
    return tuple(found) if len(found) < values.shape[1] else ()


def find_copies(
    prints: np.ndarray, y: Tensor, values: Tensor | None, ignored: tuple[int, ...]
) -> Tensor | None:
    """A number for each row, which only its copies share. None if there are no copies.

    Rows of a few discrete columns repeat by nature, and so will new ones. Those are no copies.
    """
    rows = pd.DataFrame({"x": prints, "y": with_targets(np.zeros_like(prints), y)})
    if rows["x"].is_unique:
        return None
    twins, cells = rows.groupby(["x", "y"]), rows.groupby("x")
    unlikely = np.ones(len(rows), bool)
    if values is not None:
        unlikely = _expected_twins(np.delete(values.numpy(), ignored, 1)) < _COINCIDENCE
    repeated = cells["y"].nunique()[cells.size() > 1]
    copied = unlikely & ((repeated > 1).mean() < _OFTEN)
    copied |= unlikely & (rows.groupby("y")["y"].transform("size") < _RARE_TARGET * len(rows))
    if unlikely.mean() > 0.5 and np.gcd.reduce(cells.size()) > 1:
        twins, copied = cells, unlikely  # Chance does not repeat every row equally often.
    turn = twins.cumcount() // np.gcd.reduce(twins.size())
    codes = rows.groupby([twins.ngroup(), turn.mask(copied, 0)], sort=False).ngroup().to_numpy()
    return torch.tensor(codes) if codes.max() + 1 < len(codes) else None


def with_copies_together(info: RowInfo, copies: Tensor) -> RowInfo:
    """With groups that no split by them, or by the time, can part from their copies."""
    if info.group is not None:
        return replace(info, group=joined_groups(info.group, copies))
    if info.time is not None:
        times = pd.Series(info.time.numpy()).groupby(copies.numpy())
        return replace(info, time=torch.tensor(times.transform("min").to_numpy()))
    return replace(info, group=copies) if copies.max() + 1 >= _FEWEST_DISTINCT else info


@dataclass(frozen=True, eq=False, repr=False)
class TrainedRows(Record, kind="trained-rows", holds_rows=False):
    """A Bloom filter so coarse that it can tell a batch, and yet says little of any one row."""

    bits: Tensor
    """Packed into bytes."""
    twins: float
    """The share of new rows that may equal a training row."""
    ignored: tuple[int, ...]

    @classmethod
    def of(cls, prints: np.ndarray, group: Tensor | None, ignored: tuple[int, ...]) -> TrainedRows:
        """From `with_targets` of each row's fingerprint. Copies are of one `group`."""
        same = pd.Series(range(len(prints)) if group is None else group).groupby(prints)
        by_nature = same.transform("nunique") > 1
        copied = ((same.transform("size") > 1) & ~by_nature).mean()
        bits = np.zeros(8 * -(-_BITS_A_ROW * same.ngroups // 8), bool)
        bits[prints % np.uint64(len(bits))] = True
        twins = float(by_nature.mean() + min(copied, _MOST_REAL_COPIES))
        return cls(torch.from_numpy(np.packbits(bits)), twins, ignored)

    def refuse(self, prints: np.ndarray) -> None:
        """Rows to calibrate on, if they were trained on."""
        if share := self.share_of(prints):
            part = "these rows" if share > 0.9 else f"about {share:.0%} of these rows"
            raise DubitoError(
                f"The model was trained on {part}, so its errors on them are smaller than on "
                "new ones, and its sets and intervals would be too. Give only labelled rows "
                "that it did not train on. If there are none, leave it as fit calibrated it."
            )

    def share_of(self, prints: np.ndarray) -> float:
        """About how many of these rows were trained on, or 0 if chance could explain it."""
        bits, prints = np.unpackbits(self.bits.numpy()), np.unique(prints)
        passed, anyway = int(bits[prints % np.uint64(len(bits))].sum()), bits.mean()
        chance = min(anyway + (1 - anyway) * self.twins, 1)
        if scipy.stats.binom.sf(passed - 1, len(prints), chance) > _CHANCE:
            return 0.0
        return float((passed / len(prints) - anyway) / (1 - anyway))


def _expected_twins(values: np.ndarray) -> np.ndarray:
    """(rows,): how many rows would equal each, if the columns were independent."""
    logs = np.full(len(values), np.log(len(values)))
    for column in values.T:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        logs += np.log(np.bincount(codes)[codes] / len(codes))
    return np.exp(logs)


def _hashed(parts: list[np.ndarray]) -> np.ndarray:
    """Of (rows, values) each. Zeros add nothing, so padding at a row's end makes no difference."""
    total = np.zeros(len(parts[0]), np.uint64)
    for number, part in enumerate(parts):
        factors = _mixed(np.arange(part.shape[1]) + (number << 32)) | np.uint64(1)
        # In single precision, a number survives being written to a file and read again.
        with np.errstate(over="ignore", invalid="ignore"):
            single = np.nan_to_num(part.astype(np.float32), nan=np.pi) + np.float32(0)
            words = single.view(np.uint32).astype(np.uint64)
            if part.dtype.itemsize == 8:  # Long whole numbers, such as times, need more digits.
                long = (np.abs(part) > 2**24) & (np.abs(part) < 2**62)
                words += np.where(long, part, 0).astype(np.int64).view(np.uint64)
        total += words @ factors
    return _mixed(total)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64. Files hold these hashes, so no library's may stand in: those can change."""
    z = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
