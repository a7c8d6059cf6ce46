"""A user's fitted models or functions. A file holds only what tells them from others."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from dubito.arrays import to_floats
from dubito.data.inputs import Inputs
from dubito.data.items import are_items, objects
from dubito.errors import DubitoError, counted, listed
from dubito.lazy import sklearn
from dubito.model.wrapping.container import Container
from dubito.model.wrapping.sources import Source, from_logits, logs_of
from dubito.storage.records import UNSTORED
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.use.drift.background import Background

_PROBABILITIES, _LOGITS, _PREDICT, _CALL = (
    "predict_proba",
    "decision_function",
    "predict",
    "__call__",
)
_SAMPLE_TEXTS = ("It was good, and I would do it again.", "Why is this not working? 0 of 10", "a")
# Of the outputs' size. Another machine or release of a library rounds otherwise.
_MOST_ROUNDING = 1e-5
_ROWS_TO_TRY = 32
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False, repr=False)
class OwnModels(Source, kind="own-models", holds_rows=False):
    names: tuple[str, ...]
    """Of their types, for messages."""
    container: Container | None = None
    """How they take their rows. Until `calibrate` has shown that, they get X as it is."""
    sample: Any = None
    """Made-up rows: columns by name, texts, or an array. None stands for a plain image."""
    answers: Tensor | None = None
    """Their outputs for those."""
    models: tuple[Any, ...] = field(default=(), metadata=UNSTORED)

    @classmethod
    def of(cls, models: Sequence[Any]) -> OwnModels:
        if not models:
            raise DubitoError(
                "The list is empty. Give fitted models, functions or module instances."
            )
        for model in models:
            _check_usable(model)
        found = cls(tuple(getattr(m, "__name__", type(m).__name__) for m in models))
        found = replace(found, models=tuple(models))
        if len({tuple(_classes_of(model).tolist()) for model in models} - {()}) > 1:
            each = "; ".join(listed(_classes_of(model)) for model in models)
            raise DubitoError(
                f"The models' classes differ ({each}). Wrap only models of the same classes."
            )
        ways = {_method_of(model) for model in models} - {_CALL}
        if _PREDICT in ways and len(ways) > 1:
            raise DubitoError(
                "Some of the models give probabilities, and some do not. Give one kind."
            )
        if _PREDICT in ways and len(found.classes):
            raise DubitoError(
                f"{found} gives labels alone, and no probabilities or scores. Use a model that has "
                "predict_proba or decision_function."
            )
        return found

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        bare, given = cls(**stored), supplied.get("net")
        models = tuple(given) if isinstance(given, list | tuple) else (given,)
        if given is None or len(models) != len(bare.names):
            raise DubitoError(
                f"This file wraps {counted(len(bare.names), 'model')} of your own "
                f"({', '.join(bare.names)}), and a file holds no code. Load it in Python with "
                "dubito.load(path, net=...), giving the same. For the command line, wrap its "
                "saved predictions instead."
            )
        for model in models:
            _check_usable(model)
        found = replace(bare, models=models)
        if found.answers is not None and not found.gives(found.answers, found.sample_rows):
            raise DubitoError(
                f"net is not the {' and '.join(bare.names)} that this file was calibrated for: it "
                "predicts otherwise. Give that very model, or wrap this one and calibrate it."
            )
        if found.answers is None and found.container:
            warnings.warn(
                "dubito cannot tell whether net is the model that this file was calibrated for, "
                "since that gave no steady answer for made-up rows.",
                stacklevel=2,
            )
        return found

    def __str__(self) -> str:
        return f"The wrapped {' and '.join(dict.fromkeys(self.names))}"

    @property
    def task(self) -> str:
        is_number = any(_method_of(model) == _PREDICT for model in self.models)
        return Gaussian.task if is_number else Categorical.task

    @property
    def members(self) -> int:
        return len(self.names)

    @property
    def classes(self) -> np.ndarray:
        return max(map(_classes_of, self.models), key=len)

    def columns_read(self, names: Sequence[str]) -> list[str] | None:
        """Which of a table's columns they were fitted on, if they all say so."""
        # LightGBM puts an underscore for each space.
        known = {name.replace(" ", "_"): name for name in names} | {name: name for name in names}
        each = {tuple(map(str, _feature_names(model))) for model in self.models}
        wanted = each.pop()
        if each or not wanted or not known.keys() >= set(wanted):
            return None
        return [known[name] for name in wanted]

    def numbers(self, raw: Any, device: torch.device) -> Tensor:
        return self._stacked([self._outputs(model, raw) for model in self.models])

    def log_probs(self, raw: Any, device: torch.device) -> Tensor:
        each = []
        for model in self.models:
            outputs, gives_logits = self._outputs(model, raw)[None], _method_of(model) == _LOGITS
            each.append((from_logits(outputs) if gives_logits else logs_of(outputs, str(self)))[0])
        return self._stacked(each)

    def taking(self, X: Any, rows: Any, inputs: Inputs) -> OwnModels:
        """For rows in the form of X, which were opened as `rows`."""
        found = replace(self, container=Container.of(X, rows, inputs))
        if isinstance(X, pd.DataFrame) and isinstance(rows, pd.DataFrame):
            self._check_ignores_index(rows.set_axis(X.index).iloc[1 : _ROWS_TO_TRY + 1], found)
        return found

    def _check_ignores_index(self, rows: pd.DataFrame, without: OwnModels) -> None:
        as_given = replace(self, container=None)
        try:
            answers = as_given.numbers(rows, _CPU)
        except DubitoError:  # Calibrating will tell of that, or mend it.
            return
        if as_given.gives(answers, rows) and not without.gives(answers, rows):
            raise DubitoError(
                f"{self} reads the index of X, and dubito passes on only the columns. Put it in a "
                "column with reset_index(), and have the model read that."
            )

    def with_sample(self, rows: Any, inputs: Inputs, background: Background | None) -> OwnModels:
        """With their answers for made-up rows like these, if they give steady ones."""
        container = self.container
        assert container is not None
        if background and background.given is not None:
            sample: Any = container.placeholders(inputs) | background.given
        elif inputs.backbones:
            sample = container.placeholders(inputs) | dict.fromkeys(inputs.backbones, _SAMPLE_TEXTS)
        elif are_items(rows):
            sample = None
        elif isinstance(rows, pd.DataFrame) or rows.dtype.kind not in "fiub":
            sample = {name: [value] for name, value in container.placeholders(inputs).items()}
        else:
            sample = torch.from_numpy(rows.mean(0, keepdims=True).astype(rows.dtype))
        found = replace(self, sample=sample, answers=None)
        with suppress(DubitoError), warnings.catch_warnings(action="ignore"):
            answers = found.numbers(made_up := found.sample_rows, _CPU)
            return replace(found, answers=answers) if found.gives(answers, made_up) else found
        return found

    @property
    def sample_rows(self) -> Any:
        if self.sample is None:
            return objects([Image.radial_gradient("L").convert("RGB")])
        is_table = isinstance(self.sample, dict)
        return pd.DataFrame(self.sample) if is_table else np.asarray(self.sample)

    def gives(self, answers: Tensor, rows: Any) -> bool:
        with suppress(DubitoError), warnings.catch_warnings(action="ignore"):
            if (found := self.numbers(rows, _CPU)).shape == answers.shape:
                return bool((found - answers).abs().max() <= _MOST_ROUNDING * answers.abs().max())
        return False

    def _outputs(self, model: Any, raw: Any) -> Tensor:
        """(rows, outputs)."""
        try:
            rows = self.container.holding(raw) if self.container else raw
            with torch.no_grad():
                returned = getattr(model, _method_of(model))(rows)
        except (DubitoError, MemoryError):
            raise
        except Exception as error:  # It is the user's own code.
            raise DubitoError(
                f"{self} failed on these rows ({type(error).__name__}: {str(error)[:300]}). Give "
                "rows as its own predict takes them, or wrap a function that prepares them."
            ) from error
        outputs = to_floats(_in_order_of(rows, returned), f"What {str(self).lower()} returns")
        count = rows.shape[0] if hasattr(rows, "shape") else len(rows)
        if outputs.ndim not in (1, 2) or (len(outputs) != count and not isinstance(rows, Mapping)):
            raise DubitoError(
                f"{self} returned shape {outputs.shape} for {counted(count, 'row')}. It must give "
                "one number for each row, or one probability for each row and class."
            )
        outputs = outputs.reshape(len(outputs), -1)
        if not (finite := np.isfinite(outputs).all(1)).all():
            raise DubitoError(
                f"{self} gives NaN or infinity for row {finite.argmin()}, counting from 0. Check "
                "that row, or leave it out."
            )
        return torch.tensor(outputs)

    def _stacked(self, each: list[Tensor]) -> Tensor:
        if len(widths := {outputs.shape[1] for outputs in each}) > 1:
            raise DubitoError(
                f"The models give {listed(sorted(widths))} outputs for a row. Wrap only models of "
                "the same target."
            )
        return torch.stack(each)


def _in_order_of(rows: Any, returned: Any) -> Any:
    """A function that goes group by group returns a Series in another order than its rows."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (rows, returned)):
        return returned
    own, given = returned.index, rows.index
    is_fresh = own.equals(pd.RangeIndex(len(own)))
    are_the_same = own.is_unique and len(own) == len(given) and given.isin(own).all()
    return returned.loc[given] if are_the_same and not is_fresh else returned


def _method_of(model: Any) -> str:
    ways = (_PROBABILITIES, _LOGITS, _PREDICT, _CALL)
    return next((name for name in ways if hasattr(model, name)), "")


def _classes_of(model: Any) -> np.ndarray:
    classes = getattr(model, "classes_", None)
    return np.empty(0) if classes is None else np.asarray(classes)


def _feature_names(model: Any) -> Sequence[Any]:
    """scikit-learn's attribute, or else CatBoost's."""
    found = (getattr(model, name, None) for name in ("feature_names_in_", "feature_names_"))
    return next((names for names in found if names is not None), ())


def _scores_pairs(model: Any) -> bool:
    """With three classes there are three pairs, so the shape of the scores does not show it."""
    if _method_of(model) != _LOGITS or len(_classes_of(model)) < 3:
        return False
    settings = getattr(model, "best_estimator_", model).get_params().items()
    return any(name.endswith("decision_function_shape") and v == "ovo" for name, v in settings)


def _check_usable(model: Any) -> None:
    if isinstance(model, type | nn.Module) or not _method_of(model):
        what = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise DubitoError(
            f"wrap cannot take {what} here. Give fitted models or functions, a Hugging Face name "
            "or pipeline, or trained torch.nn.Module instances alone."
        )
    if isinstance(classes := getattr(model, "classes_", None), list) and np.ndim(classes[0]):
        raise DubitoError(
            "This model predicts several targets. Wrap a function that gives one of them."
        )
    if isinstance(model, sklearn.base.BaseEstimator):
        if _scores_pairs(model):
            raise DubitoError(
                "This model scores pairs of classes, and not each class. Set its "
                "decision_function_shape to 'ovr', which needs no new fit."
            )
        try:
            sklearn.utils.validation.check_is_fitted(model)
        except sklearn.exceptions.NotFittedError:
            raise DubitoError(
                f"This {type(model).__name__} is not fitted. Fit it first, on other rows than "
                "those that you will calibrate on."
            ) from None
