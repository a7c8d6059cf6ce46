"""From an estimator's settings and the user's data to a plan."""

import math
import os
import secrets
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dubito.api.model_file import Model
from dubito.api.progress import ProgressBar
from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.plan import Optimizer, Plan, Runtime
from dubito.core.rows import Rows
from dubito.core.schedules import SCHEDULES, Schedule
from dubito.core.splits import Splitter
from dubito.data import training
from dubito.data.inputs import Images, Inputs
from dubito.data.sources import open_source
from dubito.engine.checkpoint import SharedCheckpointDir
from dubito.engine.devices import check_mixed_precision, resolve_device
from dubito.engine.distributed.ranks import launched
from dubito.errors import DubitoError, check_choice, check_count, check_flag, check_number
from dubito.likelihoods.base import Likelihood
from dubito.nets.built_in import BuiltIn, check_name, pick
from dubito.nets.user.module import UserModule
from dubito.nets.warm_start import warm_start
from dubito.transforms.augment import augmentation

Params = dict[str, Any]


def prepare(params: Params, kind: type[Likelihood], X: Any, y: Any) -> tuple[Plan, Data, Inputs]:
    """Check the settings, read the data, and fill in whatever was left as "auto"."""
    check_settings(params)
    own = _own(params)
    seed = _seed(params)

    source = open_source(X)
    inputs, targets = training.scan(
        source, y, own.input_dtype if own else None, params["pretrained"]
    )
    likelihood = kind.of(targets)
    if params["pretrained"]:
        likelihood = likelihood.unscaled()
    if own:
        own = replace(own, dictionary=getattr(inputs, "dictionary", None))
        own = own.sized_for(inputs.spec)
        likelihood = likelihood.suited_to(own.endings())
    rows = training.encode(source, inputs, likelihood, targets)
    data = _split(rows, likelihood, params["validation"], seed)

    architecture: Architecture
    if own:
        architecture = own
    else:
        scaling = (inputs.mean, inputs.scale) if isinstance(inputs, Images) else (None, None)
        net = pick(params["net"], inputs.spec)
        architecture = BuiltIn(net, inputs.shape, likelihood.width, *scaling)
    return _plan(params, architecture, likelihood, (seed,), data, inputs), data, inputs


def prepare_from(
    model: Model, params: Params, kind: type[Likelihood], X: Any, y: Any
) -> tuple[Plan, Data, Inputs]:
    """As `prepare`, to go on training a model's members. They read the data as it did."""
    check_settings(params)
    inputs, likelihood = model.inputs, model.likelihood
    if not isinstance(likelihood, kind):
        raise DubitoError(f"net was trained for {likelihood.task}. Use the same kind of estimator.")
    architecture, source = warm_start(model.fitted, model.method), open_source(X)
    rows = training.encode(source, inputs, likelihood, training.targets_of(source, y))
    data = _split(rows, likelihood, params["validation"], _seed(params))
    seeds = tuple(architecture.weights)
    return _plan(params, architecture, likelihood, seeds, data, inputs), data, inputs


def _plan(
    params: Params,
    architecture: Architecture,
    likelihood: Likelihood,
    seeds: tuple[int, ...],
    data: Data,
    inputs: Inputs,
) -> Plan:
    batch_size, epochs, patience = _length(params, len(data.train))
    return Plan(
        architecture,
        likelihood,
        seeds,
        epochs,
        batch_size,
        _optimizer(params),
        _schedule(params["schedule"]),
        patience,
        augmentation(params["augment"], data.inputs),
        runtime=_runtime(params),
        unset=frozenset(name for name, value in params.items() if _is_auto(value)),
    )


def check_settings(params: Params) -> None:
    """Refuse what is wrong whatever the data, before any is read."""
    _optimizer(params)
    _schedule(params["schedule"])
    _runtime(params)
    augmentation(params["augment"])
    check_number("validation", params["validation"], 0, 1)
    trained = params["pretrained"] or hasattr(params["net"], "predict_dist")
    for name in ("epochs", "batch_size", "patience"):
        if params[name] != "auto" and (name, params[name]) != ("patience", None):
            check_count(name, params[name], 0 if trained and name == "epochs" else 1)
    if isinstance(params["net"], str):
        check_name(params["net"])


def _optimizer(params: Params) -> Optimizer:
    given = {"name": params["optimizer"]}
    given |= {name: params[name] for name in ("lr", "weight_decay", "momentum", "clip")}
    return Optimizer(**{name: value for name, value in given.items() if not _is_auto(value)})


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _length(params: Params, rows: int) -> tuple[int, int, int | None]:
    """Batch size, epochs and patience. "auto" aims at 3,000 steps, eight or more an epoch."""
    batch_size, epochs, patience = params["batch_size"], params["epochs"], params["patience"]
    if batch_size == "auto":
        batch_size = 2 ** int(math.log2(min(max(rows / 8, 16), 128)))
    if epochs == "auto":
        epochs = min(max(math.ceil(3000 / math.ceil(rows / batch_size)), 20), 200)
    return int(batch_size), int(epochs), max(5, epochs // 5) if patience == "auto" else patience


def _own(params: Params) -> UserModule | None:
    check_flag("pretrained", params["pretrained"])
    if not isinstance(params["net"], str):
        return UserModule.of(params["net"], bool(params["pretrained"]))
    if params["pretrained"]:
        raise DubitoError("pretrained=True needs weights to start from. Pass your module as net=.")
    return None


def _schedule(schedule: Any) -> Schedule:
    if callable(schedule):
        check_number("schedule(0)", schedule(0.0))
        return schedule
    check_choice("schedule", schedule, ["auto", *SCHEDULES])
    return SCHEDULES["constant" if schedule == "auto" else schedule]


def _runtime(params: Params) -> Runtime:
    device, n_jobs, checkpoint = resolve_device(params["device"]), params["n_jobs"], None
    if params["mixed_precision"]:
        check_mixed_precision(device)
    if params["checkpoint"] is not None:
        if not isinstance(params["checkpoint"], str | os.PathLike):
            raise DubitoError(f"checkpoint must be a folder's path; got {params['checkpoint']!r}.")
        checkpoint = Path(params["checkpoint"]).expanduser()
    n_jobs = 1 if n_jobs is None else torch.get_num_threads() if n_jobs == -1 else n_jobs
    mixed, verbose = params["mixed_precision"], (ProgressBar(),) if params["verbose"] else ()
    content_addressed = isinstance(params["checkpoint"], SharedCheckpointDir)
    return Runtime(
        params["execution"], device, mixed, n_jobs, verbose, checkpoint, content_addressed
    )


def _seed(params: Params) -> int:
    state = params["random_state"]
    if state is None:
        if params["checkpoint"] is not None:
            raise DubitoError("A run without a seed cannot be resumed. Set random_state.")
        with closing(launched()) as ranks:
            return ranks.exchange(secrets.randbits(63))[0]
    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**31 - 1))
    if isinstance(state, np.random.Generator):
        return int(state.integers(2**31 - 1))
    check_count("random_state", state, 0)
    return int(state)


def _split(rows: Rows, likelihood: Likelihood, share: float, seed: int) -> Data:
    splitter = Splitter(likelihood.strata)
    return Data(*splitter.hold_out(rows, share, seed), splitter=splitter)
