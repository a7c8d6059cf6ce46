"""From the JSON of a request to a model's rows. No text in it is ever taken for a path or a URL."""

import base64
import io
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubito.data.embedded import LONE_NAMES
from dubito.data.frames import as_pandas, positions
from dubito.data.image_files import BrokenImage, EncodedImage, survey
from dubito.data.inputs import Inputs, Table
from dubito.data.items import objects
from dubito.data.tables import zones
from dubito.data.tables.columns import Category, Column, Date, Number
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import BOOLEANS, DATES, NUMBERS, TEXT, CellError
from dubito.errors import DubitoError
from dubito.nets.backbones.base import IMAGES

MOST_ROWS = 10_000
ANY_NUMBER, A_PROBABILITY = (-1e38, 1e38), (0.0, 1.0)
SHAPE = 'Send JSON such as {"rows": [{"column": "value"}]}.'

_WANTED = {
    NUMBERS: "a number",
    BOOLEANS: "true or false",
    DATES: "a date such as 2024-01-31",
    TEXT: "text",
    IMAGES: "the bytes of an image file in base 64",
}


class BadRequest(DubitoError):
    """It says what is wrong with a request, and where."""

    def __init__(
        self, message: str, status: int = 422, row: int | None = None, column: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.row, self.column = status, row, column


@dataclass(frozen=True)
class Field:
    """One column of a request's rows."""

    name: str
    holds: str
    description: str
    example: Any
    required: bool = True
    """If not, a row may leave it out."""
    limits: tuple[float, float] | None = None
    """Of a number."""

    may_be_null: bool = True

    def refusal(self, row: int, fault: str) -> BadRequest:
        cure = f"Give {_WANTED[self.holds]}"
        if self.limits:
            cure += " from {:.2g} to {:.2g}".format(*self.limits)
        elif self.may_be_null:
            cure += ", or null if it is not known"
        message = f"In row {row}, counting from 0, column {self.name!r} {fault}. {cure}."
        return BadRequest(message, row=row, column=self.name)

    def cell(self, given: dict[str, Any], row: int) -> Any:
        """Its value in a row, as a model takes that in Python."""
        if self.name not in given and self.required:
            raise self.refusal(row, "is missing")
        value = given.get(self.name)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            if self.may_be_null:
                return None
            raise self.refusal(row, "has no value")
        if isinstance(value, list | dict):
            raise self.refusal(row, "holds a list or an object")
        if self.holds == IMAGES:
            return self._image(value, row)
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise self.refusal(row, "holds too large a number")
        if self.limits and (
            isinstance(value, str) or not self.limits[0] <= value <= self.limits[1]
        ):
            raise self.refusal(row, f"holds {str(value)[:60]!r}")
        # JSON can hold half of an emoji, and a table cannot.
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    def _image(self, value: Any, row: int) -> EncodedImage:
        text = str(value)
        text = text.partition(";base64,")[2] if text.startswith("data:") else text
        try:
            content = base64.b64decode("".join(text.split()), validate=True)
            image = EncodedImage(content, f"In row {row}, the image in column {self.name!r}")
            survey([image])
        except ValueError:  # So are the errors of base 64 and of dubito.
            fault = "holds no image that can be read, and the server opens no path or URL"
            raise self.refusal(row, fault) from None
        return image


@dataclass(frozen=True)
class RowReader:
    """For one model."""

    fields: tuple[Field, ...]
    as_items: bool
    """Whether the model takes its one column's values, and no table."""

    @classmethod
    def of(cls, inputs: Inputs, predictions: dict[str, tuple[float, float]]) -> "RowReader":
        """The columns of saved `predictions` each need a number within its limits."""
        if isinstance(inputs, Frame):
            fields = [_of_column(inputs, c, predictions.get(c.name)) for c in inputs.every_column]
            for name, usual in (inputs.constants or {}).items():
                fields.append(Field(name, TEXT, f"always {usual!r} in training", usual, False))
            return cls(tuple(fields), False)
        if isinstance(inputs, Table) and inputs.mean is not None:
            pairs = zip(
                inputs.columns or positions(*inputs.shape), inputs.mean.tolist(), strict=True
            )
            return cls(
                tuple(Field(n, NUMBERS, "number", m, True, ANY_NUMBER, False) for n, m in pairs),
                False,
            )
        name, backbone = next(iter(inputs.backbones.items()), (LONE_NAMES[IMAGES], None))
        return cls((_of_media(name, backbone.takes if backbone else IMAGES, True, False),), True)

    @property
    def example(self) -> dict[str, Any]:
        return {field.name: field.example for field in self.fields}

    def __call__(self, rows: Any) -> pd.DataFrame | np.ndarray:
        if not isinstance(rows, list) or not rows:
            raise BadRequest(f"The request has no rows. {SHAPE}")
        if len(rows) > MOST_ROWS:
            raise BadRequest(
                f"The request has {len(rows):,} rows, and the limit is {MOST_ROWS:,}. Send fewer "
                "at a time.",
                413,
            )
        for place, row in enumerate(rows):
            if not isinstance(row, dict):
                raise BadRequest(f"Row {place}, counting from 0, is no object. {SHAPE}", row=place)
        read = [{f.name: f.cell(row, at) for f in self.fields} for at, row in enumerate(rows)]
        return (
            objects(row[self.fields[0].name] for row in read) if self.as_items else as_pandas(read)
        )

    def explained(self, error: DubitoError) -> BadRequest:
        """An error from predicting, in the words of a request."""
        if isinstance(error, BadRequest):
            return error
        if isinstance(error, BrokenImage):
            return BadRequest(f"{error.cause} {error.cure}.")
        fields = {field.name: field for field in self.fields}
        if isinstance(error, CellError) and error.column in fields:
            return fields[error.column].refusal(error.row, f"cannot be read: {error.fault}")
        return BadRequest(str(error))


def _of_column(inputs: Frame, column: Column, limits: tuple[float, float] | None) -> Field:
    if backbone := inputs.backbones.get(column.name):
        return _of_media(column.name, backbone.takes, getattr(column, "required", True), True)
    example: Any = True
    if isinstance(column, Number):
        example = column.median
    elif isinstance(column, Category):
        example = column.levels[0]
    elif isinstance(column, Date):
        example = zones.on_the_clock(column.last, None) + ("Z" if column.zone else "")
    return Field(column.name, column.holds, str(column), example, True, limits, not limits)


def _of_media(name: str, takes: str, required: bool, may_be_null: bool) -> Field:
    if takes != IMAGES:
        return Field(name, TEXT, "free text", "Some text.", required)
    Image.new("RGB", (4, 4), "grey").save(file := io.BytesIO(), "png")
    example = base64.b64encode(file.getvalue()).decode()
    return Field(name, IMAGES, _WANTED[IMAGES], example, required, None, may_be_null)
