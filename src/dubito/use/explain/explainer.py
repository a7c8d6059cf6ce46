"""Each row's explanation, for `explain`, `dubito predict --explain` and the reports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.predictor import Query
from dubito.data.embedded import EmbeddedFrame
from dubito.data.embedding import Embedder, item_of, opened
from dubito.data.image_files import as_shown
from dubito.data.images import laid_out_as
from dubito.data.items import are_items, is_blank
from dubito.data.preprocessed import Preprocessed
from dubito.data.tables.frame import Frame
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.nets.backbones.base import ARRAYS, TEXTS
from dubito.uncertainty.distribution import Distribution
from dubito.use.drift.background import by_name, has_columns, owners
from dubito.use.drift.plain import as_read, named_values
from dubito.use.drift.watch import DriftMonitor
from dubito.use.explain.parts import Columns, Parts, Regions, Words
from dubito.use.explain.shapley import shapley
from dubito.use.explain.unfamiliar import never_seen, to_blame
from dubito.use.explain.words import in_words
from dubito.use.predict.calibrated import Calibrated

_NO_ROWS = (
    "explain compares a row with typical training rows, and this model has kept none. Fit it "
    "again, on 10 rows or more; or if it was wrapped, calibrate it."
)
_NO_PARTS = (
    "explain takes a table, texts or images, and this model's rows are none of those. For "
    "sequences and dictionaries, use a library for attributions on the module itself."
)


@dataclass(frozen=True, eq=False)
class Explainer:
    model: Calibrated
    backgrounds: int | None = None
    """Fewer than all give a rougher answer sooner."""

    def __post_init__(self) -> None:
        inputs, reference = self.model.inputs, self.model.reference
        if not has_columns(inputs):
            if next(iter(inputs.backbones.values())).takes == ARRAYS:
                raise DubitoError(_NO_PARTS)
        elif inputs.spec.is_table and not (reference and reference.background):
            raise DubitoError(_NO_ROWS)

    @classmethod
    def asked_of(cls, model: Calibrated) -> "Explainer":
        """For a user. Of saved predictions it could only say that they explain themselves."""
        model.check_not_dense("explain")
        if not model.predictor.can_be_called:
            raise DubitoError(
                "explain asks the model about altered rows, and this one has only saved "
                "predictions. Wrap the model itself, or leave explain out."
            )
        return cls(model)

    def frame(self, X: Any) -> pd.DataFrame:
        """What `explain` returns."""
        each = list(self.rows(X))
        return pd.concat([part for part in each if len(part)] or each[:1], ignore_index=True)

    @property
    def column_names(self) -> dict[str | None, str]:
        """Of the `sentences`, by target."""
        return {name: f"{name}_explanation" if name else "explanation" for name in self._views}

    def sentences(self, X: Any) -> dict[str, list[str]]:
        """For each target, a column of plain words."""
        names = self.column_names
        found: dict[str, list[str]] = {column: [] for column in names.values()}
        for parts in self.rows(X):
            for name, column in names.items():
                own = parts[parts["target"] == name] if name and len(parts) else parts
                found[column].append(in_words(own))
        return found

    def rows(self, X: Any) -> Iterator[pd.DataFrame]:
        """One frame for each row of X. That of a blank text or image is empty."""
        start = 0
        for chunk in self.model.chunks(X):
            flags = self._monitor.add(chunk) if self._monitor else np.zeros(len(chunk), bool)
            changed = self._changed_constants(chunk)
            for place, (parts, values, unseen, signs) in enumerate(self._parts(chunk)):
                found = pd.DataFrame(columns=["column", "prediction", "uncertainty", "unfamiliar"])
                if parts:
                    blamed = np.zeros(len(parts.names), bool)
                    if flags[place] and self._monitor:
                        blamed = to_blame(self._monitor, parts, blamed | unseen)
                    found = self._explained(self._with_signs(parts, signs), blamed, values)
                    own = [name for name, rows in changed.items() if rows[place]]
                    found["unfamiliar"] |= found["column"].isin(own)
                found.insert(0, "row", start)
                start += 1
                yield found

    def outputs(self, parts: Parts, present: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        """(n, outputs): each target's `expectations`, and then its `spread`."""
        found = []
        for query in parts.query(present, backgrounds).split(self.model.rows_at_once):
            predicted = self.distribution(query)
            each = [(p.expectations(), p.spread()) for p in predicted.marginals or [predicted]]
            found.append(torch.column_stack([values for pair in each for values in pair]))
        return torch.cat(found).numpy()

    @torch.no_grad()
    def distribution(self, query: Query) -> Distribution:
        """Of rows whose signs, if they have any, follow their features."""
        x, model = query.encoded.to(self._device), self.model
        if not (model.signs and x.shape[1] > (width := model.inputs.shape[0])):
            return model.predictor.distribution_for(Query(x, query.raw))
        return model.judged(x[:, :width], x[:, width:].cpu().double(), query.raw)

    def given(self, chunk: Any) -> tuple[pd.DataFrame, Any] | None:
        """Rows of a table and the background as they were given, if the model reads those."""
        background = self.model.reference and self.model.reference.background
        if not (background and background.given):
            return None
        return by_name(self.model.inputs, chunk), background.given

    def each_target(self, outputs: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Its name, its classes, and its share of the last axis of some `outputs`."""
        start = 0
        for name, view in self._views.items():
            stop = start + max(len(view.likelihood.labels), 1) + 1
            yield name, view.likelihood.labels, outputs[..., start:stop]
            start = stop

    def _changed_constants(self, chunk: Any) -> dict[str, np.ndarray]:
        inputs = self.model.inputs
        each = inputs.changed_constants(chunk) if isinstance(inputs, Frame) else {}
        return {name: changed for name, (_, changed) in each.items()}

    def _with_signs(self, parts: Parts, signs: Tensor | None) -> Parts:
        """What is new about a row comes and goes with the column that shows it."""
        if signs is None or not signs.any():
            return parts
        assert isinstance(parts, Columns)
        assert self.model.signs
        return replace(
            parts,
            owners=torch.cat([parts.owners, self.model.signs.owners()]),
            rows=torch.cat([parts.rows, signs[None].to(parts.rows.dtype)], 1),
            background=F.pad(parts.background, (0, len(signs))),
        )

    def _explained(self, parts: Parts, blamed: np.ndarray, values: Any) -> pd.DataFrame:
        value = partial(self.outputs, parts)
        pairs = 1 if self.backgrounds else parts.pairs
        found = shapley(value, len(parts.names), parts.backgrounds, pairs, parts.step)
        frames = []
        for name, classes, own in self.each_target(np.vstack([found.values, found.baseline])):
            # Of two classes it is always the second, so that rows can be compared.
            place = 1 if len(classes) == 2 else int(own[:, :-1].sum(0).argmax())
            frame = {"column": parts.names, "prediction": own[:-1, place]}
            frame |= {"uncertainty": own[:-1, -1], "unfamiliar": blamed}
            frame |= {} if values is None else {"value": values}
            frame = self._with_unused(frame) | {"baseline": own[-1, place]}
            frame |= {"class": classes[place]} if len(classes) else {}
            frames.append(pd.DataFrame(frame | ({"target": name} if name else {})))
        return pd.concat(frames) if len(frames) > 1 else frames[0]

    def _with_unused(self, frame: dict[str, Any]) -> dict[str, Any]:
        """In the order of the training table. A column that was set aside does nothing, unless a
        wrapped model reads it. Its effect is then unknown.
        """
        if not (isinstance(inputs := self.model.inputs, Frame) and "value" in frame):
            return frame
        places = pd.Index(frame["column"]).get_indexer(pd.Index(inputs.names))
        effect = 0 if self.model.runs_in_torch else np.nan
        blanks: dict[str, Any] = dict.fromkeys(["prediction", "uncertainty"], effect)
        blanks |= {"unfamiliar": False, "value": None}
        filled = {name: np.append(frame[name], blank)[places] for name, blank in blanks.items()}
        return {"column": inputs.names} | filled

    def _parts(self, chunk: Any) -> Iterator[tuple[Parts | None, Any, Any, Tensor | None]]:
        """For each row: its parts, and for a table their values, which were never seen, and the
        row's signs.
        """
        inputs, reference = self.model.inputs, self.model.reference
        if not has_columns(inputs):
            yield from ((self._of_item(item), None, False, None) for item in self._items(chunk))
            return
        x, numbers = inputs.encode_with_values(read := as_read(inputs, chunk), 0, self.model.owner)
        signs = self.model.signs_of(numbers)
        if reference and reference.background and self._monitor:
            names, places = owners(inputs, x.shape[1])
            background = reference.background.rows[: self.backgrounds]
            values = np.frompyfunc(item_of, 1, 1)(named_values(inputs, read, x).to_numpy(object))
            given = self.given(chunk)
            for row, unseen in enumerate(never_seen(self._monitor, read, x)):
                own = given and (given[0].iloc[[row]], given[1])
                parts = Columns(names, places, x[row][None], background, own)
                yield parts, values[row], unseen, None if signs is None else signs[row]
        elif inputs.spec_of(x).is_image and inputs.spec_of(x).is_continuous:
            yield from ((parts, None, False, None) for parts in self._of_pixels(chunk, x))
        else:
            raise DubitoError(_NO_ROWS if inputs.spec_of(x).is_table else _NO_PARTS)

    def _of_pixels(self, chunk: Any, x: Tensor) -> Iterator[Regions]:
        if are_items(chunk) and not self.model.runs_in_torch:
            # The encoded pixels are only a thumbnail of what such a model sees.
            return (Regions(as_shown(item), self._query) for item in chunk)
        like = None if self.model.runs_in_torch else chunk
        return (Regions(row.numpy(), partial(_stacked, like)) for row in x)

    def _query(self, items: np.ndarray) -> Query:
        embedded = self.model.inputs.embed(items, Embedder(self._device))
        return Query(self.model.inputs.encode(embedded), embedded)

    def _items(self, chunk: Any) -> list[Any]:
        inputs = self.model.inputs
        if isinstance(inputs, Preprocessed):
            return [*map(item_of, inputs.items(chunk))]
        assert isinstance(inputs, EmbeddedFrame)
        return [*map(item_of, chunk[inputs.embedded[0].name])]

    def _of_item(self, item: Any) -> Parts | None:
        if is_blank(item):
            return None
        backbone = next(iter(self.model.inputs.backbones.values()))
        item = opened(item, backbone.takes, backbone.grey_range)
        if backbone.takes == TEXTS:
            return Words.of(backbone.part_read(item), self._query)
        return Regions(item, self._query)

    @cached_property
    def _monitor(self) -> DriftMonitor | None:
        return self.model.monitor_if_any()

    @cached_property
    def _views(self) -> dict[str | None, Calibrated]:
        return self.model.views()

    @cached_property
    def _device(self) -> torch.device:
        return resolve_device(self.model.device)


def _stacked(like: np.ndarray | None, images: np.ndarray) -> Query:
    """With raw rows in the layout and the type of those that they are `like`."""
    pixels = np.stack(list(images))
    return Query(torch.from_numpy(pixels), None if like is None else laid_out_as(like, pixels))
