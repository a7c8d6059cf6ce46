"""From settings and a user's data to a model."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito import methods
from dubito.api.backbones import read_media
from dubito.api.model import MOST_MEMBERS, Model
from dubito.api.model_file import storable_params
from dubito.api.progress import ProgressBar
from dubito.arrays import to_column
from dubito.calibration.conformal import Conformal
from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.method import Method, check_supported, ignored_settings
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.splits import Splitter
from dubito.data import training
from dubito.data.inputs import AsGiven, Images, Inputs
from dubito.data.layout import Layout
from dubito.data.preprocessed import Preprocessed
from dubito.data.sources import InMemory, Stream, open_source
from dubito.data.tables.frame import Frame
from dubito.data.tables.leaks import LeakWarning, find_leaks
from dubito.drift.neighbours import Layers
from dubito.drift.reference import Reference
from dubito.errors import DubitoError, listed
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.categorical import Categorical
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.wild import warn_of_wild
from dubito.methods.auto import Auto
from dubito.methods.combining.members import Combination
from dubito.methods.heads import Heads
from dubito.methods.shift.unlabelled import with_unlabelled
from dubito.nets.built_in import BuiltIn, pick
from dubito.nets.pretrained import Pretrained
from dubito.nets.user.module import UserModule
from dubito.nets.warm_start import warm_start
from dubito.settings import Settings
from dubito.storage.memory import explaining_memory
from dubito.storage.records import flatten, walk

# The options that multiply a model's members.
_COUNTS = ("members", "experts", "passes", "samples", "views", "cycles", "folds", "repeats")

DEFAULT_LIKELIHOODS: dict[str, type[Likelihood]] = {
    each.task: each for each in (Categorical, Gaussian)
}


@dataclass(frozen=True, eq=False)
class PreparedFit:
    """A fit whose data has been read. Its `inputs` and `leaks` can be shown before it runs."""

    settings: Settings
    method: Method
    plan: Plan
    data: Data
    inputs: Inputs
    source: InMemory | Stream
    leaks: list[LeakWarning]
    layout: Layout
    notes: list[str]
    """What was chosen for the user's images and texts."""

    def run(self, unlabelled: Any = None) -> Model:
        """Train and calibrate. `unlabelled` rows steer the method's stand-in shifts."""
        plan, data = self.plan, self.data
        check_supported(self.method, plan, data)
        method = self.method.resolve(plan, data)
        if not plan.epochs and not method.is_post_hoc:
            raise DubitoError(
                f"With epochs=0 nothing trains, and {self.settings.method} needs training. Use "
                "single, laplace, mc-dropout or temperature, or set epochs above 0."
            )
        _check_size(method)
        for note in dict.fromkeys(ignored_settings(self.method, plan, data)):
            warnings.warn(note, stacklevel=3)
        if isinstance(method, Heads) and (unused := self.settings.changed_for_training()):
            warnings.warn(
                f"heads solves its members exactly, so it ignores {listed(unused)}. For networks "
                "on the features use method='ensemble', or to fine-tune, 'lora'.",
                stacklevel=3,
            )
        if unlabelled is not None:
            data = with_unlabelled(data, unlabelled, self.inputs, method)
        with explaining_memory():
            fitted = method.fit(plan, data)
            held_out = fitted.held_out(plan, data)
        own = isinstance(plan.architecture, Pretrained) or any(walk(plan.architecture, UserModule))
        network = Layers(fitted, plan.runtime.device, data) if own else None
        reference = Reference.of(self.source, self.inputs, network)
        if isinstance(net := plan.architecture, UserModule) and fitted.members > 1:
            _warn_of_undrawn(net)
        return Model(
            self.inputs,
            plan.likelihood,
            str(method),
            fitted,
            Conformal.of(held_out) if held_out else Conformal(),
            held_out,
            reference,
            self.layout,
            plan.likelihood.summary(plan.likelihood.decode(data.train.y)),
            params=storable_params(vars(self.settings)),
            plugins=methods.registry().needed_for(method),
            device=self.settings.device,
        )


def prepare(
    settings: Settings,
    likelihood: type[Likelihood],
    X: Any,
    y: Any = None,
    *,
    start: Model | None = None,
    layout: Layout | None = None,
    forms: dict[str, str] | None = None,
    lines: pd.Index | None = None,
    skip_broken: bool = False,
) -> PreparedFit:
    """Read the data and make the plan. With a `start`, training goes on from its members.

    `layout` and `forms` say how a table's file was written, so that new files are read alike.
    `lines` say where each row stands in it.
    """
    method, seed, source = methods.parse(settings.method), settings.draw_seed(), open_source(X)
    # With the target's name, the command line can score this model on a file.
    name = getattr(y, "name", None)
    layout = layout or Layout(target=name if isinstance(name, str) else None)
    architecture: Architecture
    notes: list[str] = []
    if start is None:
        training.check_targets(source, y)  # Before a pass that may take hours.
        read = read_media(source, settings, method, skip_broken)
        source, notes, y = read.source, read.notes, read.y if y is None else y
        if read.kept is not None and not read.kept.all():
            y, lines = to_column(y)[read.kept], None if lines is None else lines[read.kept]
        inputs, targets, fitted_likelihood, architecture = _learn(
            settings, likelihood, source, y, read.inputs
        )
        seeds: tuple[int, ...] = (seed,)
    elif isinstance(start.likelihood, likelihood):
        inputs, fitted_likelihood = start.inputs.named_after(source.table), start.likelihood
        source = start.embedded(source, verbose=settings.verbose)
        architecture, targets = (
            warm_start(start.fitted, start.method),
            training.targets_of(source, y),
        )
        if len(architecture.weights) > 1 and _counts_members(method):
            architecture, seeds = architecture.spawned_from(seed), (seed,)
        else:
            seeds = tuple(architecture.weights)
    else:
        raise DubitoError(
            f"net was trained for {start.likelihood.task}. Use the same kind of estimator."
        )
    rows = training.encode(source, inputs, fitted_likelihood, targets)
    if (wild := likelihood.wild(targets)).any():
        warn_of_wild(targets, wild, "the fit", lines)
        rows = rows.take(torch.from_numpy(np.flatnonzero(~wild)))
    _check_storable(fitted_likelihood)
    data = split(rows, fitted_likelihood, settings.validation, seed)
    callbacks = [ProgressBar()] if settings.verbose else []
    plan = settings.plan(architecture, fitted_likelihood, seeds, data, callbacks)
    leaks = []
    if isinstance(inputs, Frame) and source.table is not None:
        for caution in inputs.cautions():
            warnings.warn(caution, stacklevel=3)
        leaks = find_leaks(inputs, source.table, targets, likelihood.task)
        inputs = inputs if forms is None else replace(inputs, forms=forms)
    return PreparedFit(settings, method, plan, data, inputs, source, leaks, layout, notes)


def split(rows: Rows, likelihood: Likelihood, validation: float, seed: int) -> Data:
    """The rows as a fit with that `validation` and seed divides them."""
    splitter = Splitter(likelihood.strata)
    return Data(*splitter.hold_out(rows, validation, seed), splitter=splitter)


def _learn(
    settings: Settings,
    kind: type[Likelihood],
    source: InMemory | Stream,
    y: Any,
    read: Inputs | None,
) -> tuple[Inputs, np.ndarray, Likelihood, Architecture]:
    """One pass over the data: how to read it, its targets, and a network that suits them."""
    if isinstance(settings.net, str):
        inputs, targets = training.scan(source, y, None, False, read)
        likelihood = kind.of(targets[~kind.wild(targets)])
        if isinstance(inputs, Preprocessed):
            return inputs, targets, likelihood, Pretrained(inputs.backbone, likelihood.width)
        scaling = (inputs.mean, inputs.scale) if isinstance(inputs, Images) else (None, None)
        net = BuiltIn(pick(settings.net, inputs.spec), inputs.shape, likelihood.width, *scaling)
        return inputs, targets, likelihood, net
    module = UserModule.of(settings.net, bool(settings.pretrained))
    inputs, targets = training.scan(source, y, module.input_dtype, module.pretrained, read)
    likelihood = kind.of(targets[~kind.wild(targets)])
    likelihood = likelihood.unscaled() if module.pretrained else likelihood
    dictionary = inputs.dictionary if isinstance(inputs, AsGiven) else None
    module = replace(module, dictionary=dictionary, redraws_heads=settings.epochs != 0)
    module = module.sized_for(inputs.spec)
    return inputs, targets, likelihood.suited_to(module.endings()), module


def _counts_members(method: Method) -> bool:
    """Whether it says how many members there are, where other methods take those they are given."""
    return any(
        isinstance(each, Auto) or hasattr(each, "members") or hasattr(each, "experts")
        for each in walk(method, Method)
    ) and not any(walk(method, Combination))


def _check_size(method: Any) -> None:
    members = 1
    while isinstance(method, Method):
        counts = (getattr(method, name, None) for name in _COUNTS)
        members *= math.prod(int(count) for count in counts if isinstance(count, Integral))
        method = getattr(method, "base", None)
    if members > MOST_MEMBERS:
        raise DubitoError(
            f"That makes {members:,} members, and the limit is {MOST_MEMBERS:,}. Use fewer."
        )


def _check_storable(likelihood: Likelihood) -> None:
    try:
        flatten(likelihood.labels)
    except DubitoError as error:
        warnings.warn(f"This model will predict, but cannot be saved. {error}", stacklevel=4)


def _warn_of_undrawn(net: UserModule) -> None:
    if names := net.undrawn():
        warnings.warn(
            f"Every member starts with the same {listed(names)}, since no layer of this instance "
            "draws them anew. Their disagreement then understates the doubt. Pass the class, or "
            "lambda: the module, as net=.",
            stacklevel=4,
        )
