"""How a model reads its inputs: learned from the training rows, and stored with the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.arrays import check_finite, time_unit, to_floats, to_tensor
from dubito.core.dictionary import DictionaryLayout, keys_of
from dubito.core.input_spec import InputKind, InputSpec
from dubito.core.tensor_batch import InputBatch
from dubito.data.embedding import Embedder
from dubito.data.frames import column_names, positions, select
from dubito.data.greys import GreyRange
from dubito.data.images import as_images
from dubito.data.items import are_items, as_pixels
from dubito.errors import DubitoError, listed
from dubito.lazy import sklearn
from dubito.nets.backbones.base import Backbone
from dubito.storage.records import OPTIONAL, Record, stored_as

UNCALIBRATED = (
    "This wrapped model knows nothing of its errors yet. Call calibrate(X, y) first, with labelled "
    "rows that it did not train on."
)

# Pixels on a scale of 1 stay below this even with noise; those on a scale of 255 do not.
_BRIGHTEST = 20


@dataclass(frozen=True, eq=False)
class Inputs(Record):
    """Turns chunks of X into the tensors that the network gets."""

    shape: tuple[int, ...]
    """The shape of one encoded row."""
    dtype: str = "float32"
    grey_range: GreyRange | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """For a network that learned from image files or PIL images, with no backbone."""

    @property
    def spec(self) -> InputSpec:
        """What an encoded row is. For a wrapped module, only `spec_of` can tell."""
        return InputSpec(InputKind.TABLE, self.shape, getattr(torch, self.dtype))

    @property
    def backbones(self) -> dict[str, Backbone]:
        """The backbone for each column of images or texts."""
        return {}

    @property
    def reads_images_alone(self) -> bool:
        """Whether a row of X is one image and nothing else."""
        return self.spec.is_image

    @property
    def takes_dictionaries(self) -> bool:
        """If not, a dictionary of columns is a table, and so is a list of rows as dictionaries."""
        return False

    def spec_of(self, encoded: InputBatch) -> InputSpec:
        """The same, given some rows that `encode` returned."""
        return self.spec

    def learn(self, chunks: Iterable[Any], weight: np.ndarray | None = None) -> Self:
        """Check every training row, and take any statistics from them."""
        start = 0
        for chunk in chunks:
            start += len(self.encode(chunk, start))
        return self

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> InputBatch:
        """Encode rows that begin at row `start` of X."""
        raise NotImplementedError

    def encode_with_values(
        self, chunk: Any, start: int = 0, owner: str = "the model"
    ) -> tuple[InputBatch, Tensor | None]:
        """And for a table, (rows, columns) in float64: each cell as a number, or NaN if blank."""
        return self.encode(chunk, start, owner), None

    def embed(self, chunk: Any, how: Embedder) -> Any:
        """The rows with any backbone's work done, so that each later use of them is cheap."""
        return chunk

    def check_kind(self, chunk: Any) -> None:
        """Refuse a dictionary, unless the model takes one."""
        if not self.takes_dictionaries:
            _refuse_dictionary(chunk)

    def named_after(self, chunk: Any) -> Inputs:
        """The same, or for a wrapped module's first named columns, inputs that match by name."""
        return self

    def _check_width(self, shape: tuple[int, ...], owner: str, width: int | None = None) -> None:
        expected = self.shape if width is None else (width,)
        if shape[1:] != expected:
            got = f"{shape[1]} features" if len(shape) == 2 else f"shape {shape}"
            raise DubitoError(
                f"X has {got}, but {owner} is expecting {expected[0]} features as input. "
                "Give the columns that it was trained on."
            )


@dataclass(frozen=True, eq=False)
class Table(Inputs, kind="table", holds_rows=False):
    """Numeric columns, standardised, and matched by name where they have names."""

    columns: tuple[str, ...] | None = None
    mean: Tensor | None = None
    scale: Tensor | None = None
    unit: str | None = field(default=None, metadata=OPTIONAL)
    """The type of an array of times, which are read as counts of its unit."""

    @property
    def spec(self) -> InputSpec:
        spec = super().spec
        return spec if spec.dtype.is_floating_point else replace(spec, kind=InputKind.TOKENS)

    def learn(self, chunks: Iterable[Any], weight: np.ndarray | None = None) -> Self:
        scaler, start = sklearn.preprocessing.StandardScaler(), 0
        for chunk in chunks:
            numbers = self._numbers(chunk, start, "the model")
            own = None if weight is None else weight[start : start + len(chunk)]
            if own is None or own.any():
                scaler.partial_fit(numbers, sample_weight=own)
            start += len(chunk)
        if self.mean is not None:
            return self
        return replace(self, mean=torch.tensor(scaler.mean_), scale=torch.tensor(scaler.scale_))

    def unscaled(self) -> Self:
        """The same, leaving the values as they are."""
        zeros = torch.zeros(self.shape, dtype=torch.float64)
        return replace(self, mean=zeros, scale=zeros + 1)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> Tensor:
        return self.features(to_tensor(self._numbers(chunk, start, owner)))

    def encode_with_values(
        self, chunk: Any, start: int = 0, owner: str = "the model"
    ) -> tuple[InputBatch, Tensor | None]:
        values = to_tensor(self._numbers(chunk, start, owner))
        return self.features(values), values if self.spec.is_table else None

    def features(self, numbers: Tensor) -> Tensor:
        """From float64, in which a column of timestamps keeps its differences, to encoded rows."""
        assert self.mean is not None
        assert self.scale is not None
        return ((numbers - self.mean) / self.scale).to(getattr(torch, self.dtype)).contiguous()

    def _numbers(self, chunk: Any, start: int, owner: str) -> np.ndarray:
        if isinstance(chunk, pd.DataFrame):
            wanted = self.columns or positions(self.shape[0])
            by_name = self.columns or set(wanted) == set(map(str, chunk.columns))
            chunk = _numeric(select(chunk, wanted) if by_name else chunk)
        self._check_width(chunk.shape, owner)
        numbers = to_floats(chunk, "X", self.unit)
        check_finite(numbers, "X", start, self.columns)
        return numbers


@dataclass(frozen=True, eq=False)
class Images(Inputs, kind="images", holds_rows=False):
    """Images for a built-in network, which standardises with these statistics of the channels."""

    mean: Tensor | None = None
    scale: Tensor | None = None
    unit: bool | None = None
    """Whether the training pixels were on a scale of 1."""

    @property
    def spec(self) -> InputSpec:
        return InputSpec(InputKind.IMAGE, self.shape)

    def learn(self, chunks: Iterable[Any], weight: np.ndarray | None = None) -> Self:
        sums, rows, peak = torch.zeros(2, self.shape[0], dtype=torch.float64), 0, 0.0
        for chunk in chunks:
            x = self.encode(chunk, rows).double()
            each = torch.stack([x.mean((2, 3)), x.square().mean((2, 3))])
            own = 1 if weight is None else torch.tensor(weight[rows : rows + len(x), None])
            sums += (each * own).sum(1)
            rows, peak = rows + len(x), max(peak, float(x.max()))
        mean, square = sums / (rows if weight is None else weight.sum())
        scale = (square - mean**2).clamp(min=0).sqrt()
        return replace(self, mean=mean, scale=scale.where(scale > 1e-6, 1), unit=peak < _BRIGHTEST)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> Tensor:
        if are_items(chunk):
            limit = math.inf if self.unit is False else _BRIGHTEST
            chunk = as_pixels(chunk, self.shape, self.grey_range, limit)
        images = as_images(chunk)
        if images.shape[1:] != self.shape:
            raise DubitoError(
                f"X holds images of shape {images.shape[1:]}, but {owner} was trained on "
                f"{self.shape} (channels, height, width). Resize them first."
            )
        check_finite(images, "X", start)
        if self.unit:
            _check_unit_scale(float(images.max()), owner)
        if self.unit is False and chunk.dtype == np.uint8:
            raise DubitoError(
                f"uint8 images are scaled to [0, 1], but {owner} was trained on larger values. "
                "Pass floats on the training images' scale."
            )
        return to_tensor(images)


@dataclass(frozen=True, eq=False)
class AsGiven(Inputs, kind="as-given", holds_rows=False):
    """Tensors for a user's module. Only their type changes, and images of bytes become floats."""

    pixels: bool = False
    """Whether the training rows were such images."""
    dictionary: DictionaryLayout | None = field(default=None, metadata=stored_as("packing"))
    """For a module that takes dictionaries. `shape` then only says how large a row is."""

    @property
    def spec(self) -> InputSpec:
        if self.dictionary and self.dictionary.entries:
            return InputSpec(InputKind.DICTIONARY, entries=self.dictionary.entries)
        return InputSpec.of(torch.empty(0, *self.shape, dtype=getattr(torch, self.dtype)))

    def spec_of(self, encoded: InputBatch) -> InputSpec:
        # A module may take rows of another size than it was trained on.
        return replace(InputSpec.of(encoded), entries=self.spec.entries)

    @property
    def takes_dictionaries(self) -> bool:
        return self.dictionary is not None

    def named_after(self, chunk: Any) -> Inputs:
        names = column_names(chunk) if isinstance(chunk, pd.DataFrame) else None
        if self.shape or names is None:
            return self
        return Table((len(names),), self.dtype, names).unscaled()

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> InputBatch:
        if self.dictionary and (self.dictionary.entries or keys_of(chunk)):
            return self.dictionary.encode(chunk, start)
        if are_items(chunk):
            # Nothing tells a wrapped module's scale, and most were trained on one of 1.
            limit = math.inf if self.shape and not self.pixels else _BRIGHTEST
            chunk = as_pixels(chunk, self.shape, self.grey_range, limit)
        x, dtype = _tensor(chunk), getattr(torch, self.dtype)
        if self.pixels:
            _check_unit_scale(float(x.max()), owner)
        # Sequences and images may vary in size if the module allows it.
        if self.spec.is_table:
            self._check_width(tuple(x.shape), owner)
        if x.is_floating_point():
            check_finite(x.numpy(), "X", start)
            if not dtype.is_floating_point and (x != x.round()).any():
                raise DubitoError(f"X has fractions, but {owner} was trained on whole numbers.")
        return x.to(dtype if dtype.is_floating_point or dtype == x.dtype else torch.int64)


@dataclass(frozen=True, eq=False)
class Unread(Inputs, kind="unread", holds_rows=False):
    """For another library's model, until `calibrate` has shown what its rows are."""

    shape: tuple[int, ...] = (1,)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> InputBatch:
        raise DubitoError(UNCALIBRATED)


def recognise(
    chunk: Any, module_dtype: Callable[[Tensor], torch.dtype] | None, pretrained: bool
) -> Inputs:
    """How to read data like this chunk. `module_dtype` says what a user's module takes."""
    chunk = as_pixels(chunk[:8]) if are_items(chunk) else chunk
    if isinstance(chunk, pd.DataFrame):
        whole = all(dtype.kind in "iu" for dtype in chunk.dtypes)
        probe = torch.zeros(2, chunk.shape[1], dtype=torch.int64 if whole else torch.float32)
        dtype = module_dtype(probe) if module_dtype else torch.float32
        table = Table(chunk.shape[1:], _name(dtype), column_names(chunk))
        # Trained weights expect the values that they were trained on, and an index must stay one.
        return table.unscaled() if pretrained or not dtype.is_floating_point else table
    if module_dtype and keys_of(chunk):
        dictionary = DictionaryLayout(_name(module_dtype(torch.zeros(0)))).suited_to(chunk)
        values = sum(math.prod(shape) for _, _, shape in dictionary.entries)
        return AsGiven((values,), dictionary.floats, dictionary=dictionary)
    _refuse_dictionary(chunk)
    if module_dtype:
        x = _tensor(chunk[:8])
        pixels = chunk.dtype == np.uint8 and chunk.ndim in (3, 4)
        return AsGiven(tuple(x.shape[1:]), _name(module_dtype(x)), pixels)
    if chunk.ndim == 2:
        return Table(chunk.shape[1:], unit=time_unit(chunk))
    return Images(as_images(chunk[:1]).shape[1:])


def _refuse_dictionary(chunk: Any) -> None:
    if keys_of(chunk):
        raise DubitoError(
            "X is a dictionary of arrays, which only your own module can take, and only if it is "
            "trained on one or wrapped. Pass one array, or a table with one value in each cell."
        )


def _check_unit_scale(peak: float, owner: str) -> None:
    if peak > 5 * _BRIGHTEST:
        raise DubitoError(
            f"X has pixels up to {peak:g}, but {owner} was trained on a scale of 1. "
            "Divide by 255, or pass uint8."
        )


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _tensor(chunk: Any) -> Tensor:
    array = _numeric(chunk) if isinstance(chunk, pd.DataFrame) else chunk
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        array = as_images(array)[:, 0] if array.ndim == 3 else as_images(array)
    elif array.dtype.kind not in "fiub":
        array = to_floats(array, "X")
    return to_tensor(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _numeric(frame: pd.DataFrame) -> np.ndarray:
    frame = frame.infer_objects()
    if other := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]:
        raise DubitoError(
            f"X's column {listed(other)} is not numeric. Encode it, for instance with "
            "pandas.get_dummies, or drop it."
        )
    return frame.to_numpy(np.float64, na_value=np.nan)
