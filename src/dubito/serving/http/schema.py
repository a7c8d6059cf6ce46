"""The OpenAPI description of `POST /predict`, with the model's own columns."""

from typing import Any

import pandas as pd

from dubito.data.tables.reading import BOOLEANS, NUMBERS
from dubito.serving.http.rows import MOST_ROWS, Field, RowReader

_OF_CELLS = {NUMBERS: "number", BOOLEANS: "boolean"}
_OF_DTYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}


def operation(reader: RowReader, answers: pd.DataFrame, most_bytes: int) -> dict[str, Any]:
    """`answers` are those for any row."""
    row = {
        "type": "object",
        "properties": {field.name: _of_field(field) for field in reader.fields},
        "required": [field.name for field in reader.fields if field.required],
    }
    level = {"type": "number", "description": "The share that sets or intervals should cover."}
    request = {
        "type": "object",
        "properties": {
            "rows": _list_of(row) | {"minItems": 1, "maxItems": MOST_ROWS},
            "level": level,
        },
        "required": ["rows"],
    }
    columns = {name: _OF_DTYPES.get(dtype.kind, "string") for name, dtype in answers.dtypes.items()}
    answer = {
        "type": "object",
        "properties": {k: {"type": [v, "null"]} for k, v in columns.items()},
    }
    response = {"rows": _list_of(answer), "notes": _list_of({"type": "string"})}
    return {
        "requestBody": {"required": True} | _json(request, example={"rows": [reader.example]}),
        "responses": {
            "200": _json({"type": "object", "properties": response}),
            "400": {"description": "The body is no JSON."},
            "413": {"description": f"It has over {most_bytes:,} bytes or {MOST_ROWS:,} rows."},
            "422": {"description": "A row cannot be read. `detail` says where, and the cure."},
        },
    }


def _of_field(field: Field) -> dict[str, Any]:
    kind = _OF_CELLS.get(field.holds, "string")
    return {"type": [kind, "null"] if field.may_be_null else kind, "description": field.description}


def _list_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": schema}


def _json(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema, **more}}}
