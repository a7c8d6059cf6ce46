"""The form in which a user's model takes its rows.

dubito opens every container as a frame or an array, and makes up rows of its own to explain a
prediction. The model must still get what it got in `calibrate`. Files, requests and made-up rows
have no index, so it never gets one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch

from dubito.data.embedding import item_of
from dubito.data.frames import positions, select
from dubito.data.inputs import Inputs
from dubito.data.items import are_items, objects
from dubito.data.tables.columns import Category
from dubito.data.tables.frame import Frame
from dubito.storage.records import Record, is_storable

_TABLES = ("frame", "polars", "records")
_CATEGORY, _ORDERED = "category", "ordered"
_PLACEHOLDERS = {"f": 0.0, "i": 0, "u": 0, "b": False, "M": pd.Timestamp("2020-01-01")}


@dataclass(frozen=True, eq=False)
class Container(Record, kind="container", holds_rows=False):
    form: str
    """One of "frame", "polars", "records", "array", "sparse", "tensor", "series" and "list"."""
    of_items: bool = False
    """Whether each row is one text or image."""
    labels: tuple[Any, ...] = ()
    """Of a table's columns, in order."""
    types: tuple[str, ...] = ()
    """Each one's kind in NumPy, or that it is a category."""
    levels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """Of the categories, in their order, since some libraries go by their codes."""
    texts: tuple[str, ...] = ()
    """The columns that dubito reads as free text."""
    dtype: str | None = None
    """A tensor's."""

    @classmethod
    def of(cls, X: Any, rows: Any, inputs: Inputs) -> Container:
        """From X as it was given, and its `rows` as they were opened."""
        form, texts = _form_of(X, rows), tuple(inputs.backbones)
        dtype = str(rows.dtype) if form == "tensor" else None
        if rows.ndim != 2:
            return cls(form, are_items(rows), texts=texts, dtype=dtype)
        table, types, levels = pd.DataFrame(rows), [], {}
        # The levels of a column of identifiers would tell who was among the rows.
        known = {c.name for c in getattr(inputs, "used", ()) if isinstance(c, Category)}
        for label, own in table.dtypes.items():
            if isinstance(own, pd.CategoricalDtype):
                types.append(_ORDERED if own.ordered else _CATEGORY)
                if str(label) in known and is_storable(own.categories.tolist()):
                    levels[str(label)] = tuple(own.categories.tolist())
            else:
                types.append(own.kind)
        return cls(form, False, tuple(table.columns.tolist()), tuple(types), levels, texts, dtype)

    def holding(self, raw: Any) -> Any:
        """Rows that dubito has opened, in this form."""
        if self.of_items:
            cells = raw[self.texts[0]] if isinstance(raw, pd.DataFrame) else raw
            raw = _as_written(cells) if self.texts else cells
        elif self.labels and (isinstance(raw, pd.DataFrame) or self.form in _TABLES):
            raw = self._table(raw)
        match self.form:
            case "polars":
                import polars

                return polars.DataFrame({str(k): _for_polars(v) for k, v in raw.items()})
            case "records":
                return raw.to_dict("records")
            case "array":
                return np.asarray(raw)
            case "sparse":
                return scipy.sparse.csr_matrix(np.asarray(raw))
            case "tensor":
                return torch.tensor(np.asarray(raw, self.dtype))
            case "series":
                return pd.Series(raw).infer_objects()
            case "list":
                return list(raw)
        return raw

    def placeholders(self, inputs: Inputs) -> dict[str, Any]:
        """A value for each column, for made-up rows that have no typical one."""
        constants = (inputs.constants or {}) if isinstance(inputs, Frame) else {}
        pairs = zip(map(str, self.labels), self.types, strict=True)
        return {name: constants.get(name, _PLACEHOLDERS.get(kind, "")) for name, kind in pairs}

    def _table(self, raw: Any) -> pd.DataFrame:
        names, table = tuple(map(str, self.labels)), pd.DataFrame(raw)
        has_names = isinstance(raw, pd.DataFrame) and (
            names != positions(len(names)) or set(map(str, raw.columns)) >= set(names)
        )
        table = select(table, names) if has_names else table.set_axis(names, axis=1)
        pairs = zip(table.items(), self.types, strict=True)
        columns = [self._as_before(column, kind) for (_, column), kind in pairs]
        table = pd.DataFrame(dict(zip(self.labels, columns, strict=True)), copy=False)
        return table.reset_index(drop=True)

    def _as_before(self, column: pd.Series, kind: str) -> pd.Series:
        """A column that has a type of its own keeps it."""
        if column.name in self.texts:
            return pd.Series(_as_written(column), column.index).infer_objects()
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column
        if kind in (_CATEGORY, _ORDERED):
            levels = [*self.levels.get(str(column.name), ()), *column.dropna().unique()]
            return column.astype(pd.CategoricalDtype([*dict.fromkeys(levels)], kind == _ORDERED))
        if column.dtype.kind != "O":
            return column
        if kind in "fiu":
            return pd.to_numeric(column)
        if kind == "M":
            return pd.to_datetime(column, format="ISO8601")
        return column.where(column.notna(), np.nan).infer_objects()


def _form_of(X: Any, rows: Any) -> str:
    if isinstance(X, np.ndarray) and not X.dtype.names:
        return "array"
    if isinstance(X, torch.Tensor):
        return "tensor"
    if scipy.sparse.issparse(X):
        return "sparse"
    if are_items(rows):
        return "series" if isinstance(X, pd.Series) else "list"
    if not isinstance(rows, pd.DataFrame):
        return "array"
    if isinstance(X, list | tuple) and isinstance(X[0], Mapping):
        return "records"
    return "polars" if type(X).__module__.startswith("polars") else "frame"


def _as_written(cells: Any) -> np.ndarray:
    """Texts whose features have been found, as texts again. A blank one is empty."""
    return objects("" if cell is None else item_of(cell) for cell in cells)


def _for_polars(column: pd.Series) -> Any:
    """Without pyarrow, polars takes only NumPy's own types and lists."""
    return (
        column.to_numpy()
        if column.dtype.kind != "O"
        else column.to_numpy(object, na_value=None).tolist()
    )
