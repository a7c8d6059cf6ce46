"""The model file. `docs/deploy.md` describes it."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

import dubito
from dubito.data.inputs import Table
from dubito.data.preprocessed import Preprocessed
from dubito.data.tables.columns import Boolean, Category, Date, Number
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.methods.registry import registry
from dubito.methods.settings import MACHINE_SETTINGS
from dubito.model.model import MOST_MEMBERS, Model
from dubito.nets.user.module import UserModule
from dubito.process import ignoring_warnings
from dubito.storage import archive
from dubito.storage.files import PathLike
from dubito.storage.records import rows_held, walk
from dubito.uncertainty.prediction import prediction_of

_MOST_TRIED, _MOST_VALUES = 1000, 2**27
_CELLS = {Number: 0.0, Boolean: True, Category: "a", Date: pd.Timestamp("2020-01-01")}


def write_model(path: PathLike, model: Model) -> None:
    """Store a model with its settings, atomically."""
    # Plug-ins come first, so that a missing one is named before any of its records is met.
    content = {"dubito": dubito.__version__, "plug-ins": model.plugins}
    model = replace(model, scores=model.held_out_scores())
    archive.write(path, "model", content | {"params": model.params, "model": model})
    warn_of_rows(path, model)


def warn_of_rows(path: PathLike, stored: Any) -> None:
    """Say what a file keeps of single rows, if it was written from records that hold some."""
    if held := rows_held(stored):
        warnings.warn(
            f"{os.fspath(path)} holds {'; '.join(held)}. Share it only with those who may see the "
            "data, or fit again with method='auto', which keeps no rows.",
            stacklevel=4,
        )


def storable_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a file holds: neither code, nor what belongs to the machine."""
    params = {**params, "method": str(params["method"])}
    if not isinstance(params.get("optimizer", ""), str):
        # They were meant for that optimiser, and not for the default one.
        params = {k: v for k, v in params.items() if k not in ("lr", "weight_decay", "momentum")}
    if isinstance(params.get("backbone"), os.PathLike):
        params["backbone"] = os.fspath(params["backbone"])
    return {
        name: value
        for name, value in params.items()
        if name not in MACHINE_SETTINGS and isinstance(value, str | Real | None)
    }


def read_model(path: PathLike, device: Any = "auto", **supplied: Any) -> Model:
    """The reverse of `write_model`. `supplied` is the user's code, which no file holds."""
    # Installed plug-ins are imported before the file is opened, so it has no say in which.
    supplied["methods"] = installed = registry()
    installed.working(installed.plugins)
    return replace(archive.read(path, "model", supplied, _checked), device=device)


def _checked(content: dict[str, Any]) -> Model:
    model = content.get("model")
    if not isinstance(model, Model):
        raise ValueError("it holds no model")
    members, values = model.predictor.members, math.prod(model.inputs.shape)
    if not (0 < members <= MOST_MEMBERS and 0 < values <= _MOST_VALUES):
        raise ValueError(f"it claims {members:,} members, for rows of {values:,} numbers")
    # A user's module may have every right to fail on made-up rows.
    own = any(walk(model.predictor, UserModule)) or isinstance(model.inputs, Preprocessed)
    if members <= _MOST_TRIED and model.runs_in_torch and not own:
        try:
            _try_out(model)
        except DubitoError as error:
            raise ValueError("it cannot predict") from error
    return replace(model, params=dict(content["params"]), plugins=content.get("plug-ins"))


def _try_out(model: Model) -> None:
    """Use the model on made-up rows, so that it fails now and not in service."""
    inputs, row = model.inputs, np.zeros((1, *model.inputs.shape), np.float32)
    if isinstance(inputs, Table) and inputs.mean is not None:
        row = inputs.mean.numpy()[None]  # Zero may be far enough from the data to overflow.
    elif isinstance(inputs, Frame):
        row = pd.DataFrame({c.name: [_CELLS.get(type(c)), None] for c in inputs.every_column})
    with ignoring_warnings():
        x, values = inputs.encode_with_values(row)
        predicted = model.judged(x, model.signs_of(values))
        p = prediction_of(predicted)
        if not np.isfinite(p.total).all():
            raise ValueError("its prediction makes no sense")
        model.likelihood.encode(p.point)
        if model.target_summary is not None:
            baseline = model.likelihood.baseline(model.target_summary, len(predicted))
            baseline.log_prob(predicted.targets(p.point))
        if model.conformal.rows:
            predicted.region(model.calibration.threshold(0.5))
        if model.reference is not None:
            replace(model, device="cpu").monitor().add(row)
