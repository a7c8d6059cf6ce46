"""The model file. `docs/formats.md` describes it."""

import math
import warnings
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

import dubito
from dubito import methods
from dubito.calibration.conformal import Conformal
from dubito.core.fitted import Fitted, Scored
from dubito.data.inputs import Inputs, Table
from dubito.data.tables.columns import Boolean, Category, Date, Number
from dubito.data.tables.frame import Frame
from dubito.drift.monitor import DriftMonitor, Reference
from dubito.errors import DubitoError
from dubito.io.options import Layout
from dubito.likelihoods.base import Likelihood
from dubito.nets.user.module import UserModule
from dubito.storage import archive
from dubito.storage.files import PathLike
from dubito.storage.records import UNSTORED, Record

_MOST_MEMBERS, _MOST_TRIED, _MOST_VALUES = 10**6, 1000, 2**27
_CELLS = {Number: 0.0, Boolean: True, Category: "a", Date: pd.Timestamp("2020-01-01")}


@dataclass(frozen=True, eq=False, repr=False)
class Model(Record, kind="model"):
    """Everything that `fit` learns."""

    inputs: Inputs
    likelihood: Likelihood
    method: str
    """With every automatic choice made."""
    fitted: Fitted
    conformal: Conformal = field(default_factory=Conformal)
    held_out: Scored | None = field(default=None, metadata=UNSTORED)
    """The predictions that `conformal` was made from, until the model is saved."""
    reference: Reference | None = None
    layout: Layout = field(default_factory=Layout)


def write_model(path: PathLike, model: Model, params: dict[str, Any]) -> None:
    """Store a model with its estimator's settings."""
    needs = methods.registry().needed_for(model.method)
    # Plug-ins come first, so that a missing one is named before any of its records is met.
    content = {"dubito": dubito.__version__, "plug-ins": needs, "params": params, "model": model}
    archive.write(path, "model", content)


def read_model(path: PathLike, **supplied: Any) -> tuple[Model, dict[str, Any]]:
    """The reverse of `write_model`. `supplied` is the user's code, which no file holds."""
    # Installed plug-ins are imported before the file is opened, so it has no say in which.
    methods.names()
    supplied["methods"] = methods.registry()
    return archive.read(path, "model", supplied, _checked)


def _checked(content: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
    model = content.get("model")
    if not isinstance(model, Model):
        raise ValueError("it holds no model")
    members, values = model.fitted.members, math.prod(model.inputs.shape)
    if not (0 < members <= _MOST_MEMBERS and 0 < values <= _MOST_VALUES):
        raise ValueError(f"it claims {members:,} members, for rows of {values:,} numbers")
    # A user's module may have every right to fail on made-up rows.
    if members <= _MOST_TRIED and not _holds_code(model.fitted):
        try:
            _try_out(model)
        except DubitoError as error:
            raise ValueError("it cannot predict") from error
    return model, dict(content["params"])


def _holds_code(part: Any) -> bool:
    if isinstance(part, Record):
        return isinstance(part, UserModule) or any(
            _holds_code(getattr(part, f.name)) for f in fields(part)
        )
    return isinstance(part, tuple) and any(map(_holds_code, part))


def _try_out(model: Model) -> None:
    """Use the model on made-up rows, so that it fails now and not in service."""
    inputs, row = model.inputs, np.zeros((1, *model.inputs.shape), np.float32)
    if isinstance(inputs, Table) and inputs.mean is not None:
        row = inputs.mean.numpy()[None]  # Zero may be far enough from the data to overflow.
    elif isinstance(inputs, Frame):
        row = pd.DataFrame({c.name: [_CELLS.get(type(c)), None] for c in inputs.used})
    with warnings.catch_warnings(action="ignore"):
        p = model.fitted.predict(inputs.encode(row))
        if not np.isfinite(p.total).all():
            raise ValueError("its prediction makes no sense")
        model.likelihood.encode(p.point)
        if len(model.conformal.scores):
            model.conformal.threshold(0.5)
        if model.reference is not None:
            DriftMonitor(inputs, model.reference).add(row)
