"""An estimator's settings, and the one place that checks them. `Estimator` describes each."""

import inspect
import math
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dubito import choices
from dubito.core.architecture import Architecture
from dubito.core.callbacks import Callback
from dubito.core.data import Data
from dubito.core.expression import construct, parse
from dubito.core.input_spec import InputSpec
from dubito.core.method import Method
from dubito.core.plan import Augment, Optimizer, Plan, Runtime
from dubito.core.schedules import SCHEDULES, MakeScheduler, Schedule, constant
from dubito.data.dense.augment import joint
from dubito.data.transforms.augment import augmentation
from dubito.engine.checkpoint import SharedCheckpointDir
from dubito.engine.devices import check_mixed_precision, resolve_device
from dubito.engine.distributed.ranks import launched
from dubito.errors import DubitoError, check_choice, check_count, check_flag, check_number, listed
from dubito.methods import registry
from dubito.nets.built_in import BuiltIn, check_name
from dubito.storage.files import PathLike
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.bounded import Bounded
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.count import Count
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.positive import Positive

TRAINING_SETTINGS = (
    "epochs batch_size accumulate optimizer lr weight_decay momentum clip schedule patience augment"
).split()
"""Those that go into a plan, and that one member among others may have to itself."""
MACHINE_SETTINGS = ("device", "n_jobs", "checkpoint", "verbose", "callbacks")
"""Those that belong to the machine and not to the model."""

# Multiplications in one member's forward pass. `benchmarks/speed.md` has the timings on
# either side.
_SMALL_STEP = 10**7
# For dense targets. These are guesses that suit CamVid and made-up scenes.
_MANY_POSITIONS, _IMAGES_A_BATCH, _STEPS_FOR_IMAGES = 256, 8, 1000

MakeLikelihood = Callable[[np.ndarray, np.ndarray | None], Likelihood]
"""From training targets and their weights."""

_LIKELIHOODS: dict[str, Callable[..., MakeLikelihood]] = {
    "gaussian": lambda: Gaussian.of,
    "positive": lambda: Positive.of,
    "count": lambda: Count.of,
    "bounded": lambda low, high: Bounded.between(low, high).fitted_to,
}


@dataclass(eq=False, repr=False)
class Parameters:
    """The settings as a user gives them. An estimator inherits its `__init__` from this."""

    net: Any = "auto"
    method: str | Method = "auto"
    _: KW_ONLY
    backbone: Any = "auto"
    likelihood: str = "auto"
    ignore: Any = "auto"
    epochs: Any = "auto"
    batch_size: Any = "auto"
    accumulate: int = 1
    loss: Callable[..., Any] | None = None
    optimizer: str | Callable[..., Any] = "auto"
    lr: float | str = "auto"
    weight_decay: float | str = "auto"
    momentum: float = 0.9
    schedule: str | Callable[..., Any] = "auto"
    clip: float | None = None
    augment: str | Augment | None = None
    validation: float = 0.1
    patience: Any = "auto"
    pretrained: bool = False
    execution: str = "auto"
    random_state: Any = 0
    device: Any = "auto"
    mixed_precision: bool | str = "auto"
    n_jobs: int | None = 1
    checkpoint: PathLike | None = None
    callbacks: Sequence[Callable[..., Any]] | None = None
    verbose: bool = False


@dataclass(eq=False)
class Settings(Parameters):
    """Making one refuses whatever is wrong whatever the data, before any is read."""

    def __post_init__(self) -> None:
        _check_loss(self.loss)
        callbacks = () if self.callbacks is None else self.callbacks
        if not (isinstance(callbacks, list | tuple) and all(map(callable, callbacks))):
            raise DubitoError(
                f"callbacks must be a list of functions of one argument; got {callbacks!r}."
            )
        self._training()
        self.runtime()
        check_number("validation", self.validation, 0, 1)
        check_flag("pretrained", self.pretrained)
        if not isinstance(self.ignore, str | Real | None):
            raise DubitoError(f"ignore must be one target, such as 255; got {self.ignore!r}.")
        if "likelihood" not in self.unset:
            likelihood_named(self.likelihood)
        if not isinstance(self.backbone, str | os.PathLike | torch.nn.Module | None):
            raise DubitoError(
                "backbone must be 'auto', None, a name on the Hugging Face Hub, a folder or a "
                f"module; got {self.backbone!r}."
            )
        if isinstance(self.net, str):
            check_name(self.net)
            if self.pretrained:
                raise DubitoError(
                    "pretrained=True needs weights to start from. Pass your module as net=."
                )

    @property
    def unset(self) -> frozenset[str]:
        """Those that were left as "auto"."""
        values = vars(self).items()
        return frozenset(name for name, v in values if isinstance(v, str) and v == "auto")

    def changed_for_training(self) -> list[str]:
        """The `TRAINING_SETTINGS` that differ from their defaults."""
        return [name for name in TRAINING_SETTINGS if getattr(self, name) != DEFAULTS[name]]

    def plan(
        self,
        architecture: Architecture,
        likelihood: Likelihood,
        seeds: tuple[int, ...],
        data: Data,
        callbacks: Sequence[Callback] = (),
    ) -> Plan:
        """The plan for these rows, with whatever was left as "auto" filled in."""
        batch_size, epochs, patience = self.length(len(data.train))
        runtime = replace(self.runtime(), callbacks=tuple(callbacks))
        runtime = replace(runtime, may_round=self._may_round(likelihood, runtime))
        if runtime.device.type == "cuda" and self._quicker_on_a_cpu(architecture, batch_size):
            runtime = replace(runtime, device=torch.device("cpu"))
        plan = Plan(architecture, likelihood, seeds, epochs, batch_size, patience=patience)
        plan = replace(plan, runtime=runtime, unset=self.unset)
        plan = with_settings(plan, self._training(data.inputs))
        return _for_dense_targets(plan, len(data.train)) if isinstance(likelihood, Dense) else plan

    def _may_round(self, likelihood: Likelihood, runtime: Runtime) -> bool:
        """Not for a number, which may need more than 8 bits, nor in a study, where it is unfair."""
        is_open = "mixed_precision" in self.unset and registry.parse(self.method).is_automatic
        return is_open and likelihood.task == Categorical.task and not runtime.content_addressed

    def _quicker_on_a_cpu(self, architecture: Architecture, batch_size: int) -> bool:
        """Whether a GPU would only wait for Python. A user's own code may count on having one."""
        own = callable(self.augment) or self.loss is not None
        free = "device" in self.unset and not (self.mixed_precision is True or own)
        if not (free and self.execution != "graph" and isinstance(architecture, BuiltIn)):
            return False
        if len(architecture.shape) > 1:
            return False
        weights = sum(parameter.numel() for parameter in architecture.build(0).parameters())
        return weights * batch_size < _SMALL_STEP

    def length(self, rows: int) -> tuple[int, int, int | None]:
        """Batch size, epochs and patience. "auto" aims at 3,000 steps, eight or more an epoch."""
        batch_size, epochs, patience = self.batch_size, self.epochs, self.patience
        if batch_size == "auto":
            batch_size = 2 ** int(math.log2(min(max(rows / 8, 16), 128)))
        if epochs == "auto":
            epochs = min(max(math.ceil(3000 / math.ceil(rows / batch_size)), 20), 200)
        if patience == "auto":
            patience = max(5, epochs // 5)
        return int(batch_size), int(epochs), patience

    def runtime(self) -> Runtime:
        device, folder = resolve_device(self.device), self.checkpoint
        mixed: Any = False if "mixed_precision" in self.unset else self.mixed_precision
        if mixed:
            check_mixed_precision(device)
        if not isinstance(folder, str | os.PathLike | None):
            raise DubitoError(f"checkpoint must be a folder's path; got {folder!r}.")
        n_jobs = torch.get_num_threads() if self.n_jobs == -1 else self.n_jobs
        return Runtime(
            self.execution,
            device,
            mixed,
            1 if n_jobs is None else n_jobs,
            checkpoint=None if folder is None else Path(folder).expanduser(),
            content_addressed=isinstance(folder, SharedCheckpointDir),
        )

    def draw_seed(self) -> int:
        """The seed of one fit. Only a whole number gives the same one each time."""
        state = self.random_state
        if state is None:
            if self.checkpoint is not None:
                raise DubitoError("A run without a seed cannot be resumed. Set random_state.")
            with closing(launched()) as ranks:
                return ranks.exchange(secrets.randbits(63))[0]
        if isinstance(state, np.random.RandomState):
            return int(state.randint(2**31 - 1))
        if isinstance(state, np.random.Generator):
            return int(state.integers(2**31 - 1))
        check_count("random_state", state, 0)
        return int(state)

    def _training(self, spec: InputSpec | None = None) -> dict[str, Any]:
        left = self.unset - {"augment"}
        given = {name: getattr(self, name) for name in TRAINING_SETTINGS if name not in left}
        return for_plan(given, spec, trained=bool(self.pretrained) or is_estimator(self.net))


DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Settings)}


def _for_dense_targets(plan: Plan, rows: int) -> Plan:
    """An image has thousands of targets, so a batch needs few images, and a run few steps."""
    unset = plan.unset
    if plan.likelihood.positions < _MANY_POSITIONS:
        return plan
    plan = plan.suggesting(batch_size=_IMAGES_A_BATCH)
    epochs = math.ceil(_STEPS_FOR_IMAGES / math.ceil(rows / plan.batch_size))
    plan = plan.suggesting(epochs=min(max(epochs, 10), 200))
    if isinstance(plan.architecture, BuiltIn):
        # Its best weights come at the end of the cycle.
        plan = plan.suggesting(lr=1e-2, schedule=SCHEDULES["one-cycle"], patience=plan.epochs)
    return replace(plan.suggesting(patience=max(5, plan.epochs // 5)), unset=unset)


def with_settings(plan: Plan, settings: Mapping[str, Any]) -> Plan:
    """The plan with what `for_plan` gave. A user's `augment` moves masks with their images."""
    plan = plan.using(**settings)
    if "augment" not in settings or not isinstance(plan.likelihood, Dense):
        return plan
    return replace(plan, augment=None, joint_augment=plan.augment and joint(plan.augment))


def for_plan(
    given: Mapping[str, Any], spec: InputSpec | None = None, trained: bool = False
) -> dict[str, Any]:
    """Some `TRAINING_SETTINGS`, checked and as `Plan.using` takes them.

    `spec` describes the rows, if they are known. Only a `trained` network may have no epochs.
    """
    settings = dict(given)
    if not isinstance(settings.get("optimizer", ""), str):
        settings["optimizer"] = _own_optimizer(settings)
    Optimizer().using(settings)
    if "accumulate" in settings:
        check_count("accumulate", settings["accumulate"])
        settings["accumulate"] = int(settings["accumulate"])
    if "epochs" in settings:
        check_count("epochs", settings["epochs"], 0 if trained else 1)
        settings["epochs"] = int(settings["epochs"])
    if "batch_size" in settings:
        check_count("batch_size", settings["batch_size"])
        settings["batch_size"] = int(settings["batch_size"])
    if settings.get("patience") is not None:
        check_count("patience", settings["patience"])
    if "schedule" in settings:
        settings["schedule"] = _schedule(settings["schedule"])
    if "augment" in settings:
        settings["augment"] = augmentation(settings["augment"], spec)
    return settings


def likelihood_named(text: Any) -> MakeLikelihood:
    """What fits the likelihood that a string such as "bounded(0, 5)" names."""
    if not isinstance(text, str):
        raise DubitoError(f"likelihood must be a string such as 'count'; got {text!r}.")
    call = parse(text)
    check_choice("likelihood", call.name, choices.LIKELIHOODS)
    if call.name == "bounded" and len(call.args) + len(call.options) != 2:
        raise DubitoError("bounded needs both of its limits. Write it as in 'bounded(0, 5)'.")
    return construct(call, "likelihood", _LIKELIHOODS)


def is_estimator(value: Any) -> bool:
    """Whether this is one of dubito's estimators, whose classes are defined further up."""
    return hasattr(value, "predict_dist") and not isinstance(value, type)


def _own_optimizer(settings: dict[str, Any]) -> Callable[[torch.nn.Module], Any]:
    """A function from a module to its optimiser. What it takes over leaves `settings`."""
    make = settings["optimizer"]
    options: dict[str, Any] = {n: settings.pop(n) for n in ("lr", "weight_decay") if n in settings}
    kind, preset = (make.func, make.keywords) if isinstance(make, partial) else (make, {})
    momentum = settings.get("momentum", DEFAULTS["momentum"])
    if kind is torch.optim.SGD and "momentum" not in preset:
        options["momentum"] = momentum
    elif momentum != DEFAULTS["momentum"]:
        raise DubitoError(
            "momentum is for SGD alone. For another optimiser, set it in a function such as "
            "optimizer=lambda module: torch.optim.RMSprop(module.parameters(), momentum=0.9)."
        )
    if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer):
        try:
            inspect.signature(make).bind([], **options)
        except TypeError as error:
            raise DubitoError(
                f"{kind.__name__} cannot be made with these settings ({error}). Give "
                f"optimizer=lambda module: {kind.__name__}(module.parameters(), ...)."
            ) from None
        return lambda module: make(module.parameters(), **options)
    if not callable(make):
        raise DubitoError(
            "optimizer must be 'adam', 'adamw', 'sgd', or a function that makes one for each "
            "member, such as lambda module: torch.optim.RMSprop(module.parameters()); got a "
            f"{type(make).__name__}."
        )
    if options:
        raise DubitoError(
            f"Your function makes the optimiser, so {listed(options)} would have no effect. "
            "Set that inside the function."
        )
    return make


def _check_loss(loss: Any) -> None:
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise DubitoError(
            "loss must be a function from outputs and y to a loss for each row, such as "
            f"nn.CrossEntropyLoss(reduction='none'); got {loss!r}."
        )
    if isinstance(loss, torch.nn.Module) and any(p.requires_grad for p in loss.parameters()):
        raise DubitoError(
            "The loss has parameters, which no member would train. Move them into the network, "
            "or freeze them."
        )


def _schedule(schedule: Any) -> Schedule | MakeScheduler:
    if isinstance(schedule, torch.optim.lr_scheduler.LRScheduler):
        raise DubitoError(
            "Each member needs a scheduler of its own. Give its class, or a function such as "
            f"schedule=lambda optimizer: {type(schedule).__name__}(optimizer, ...)."
        )
    if callable(schedule):
        try:
            factor = schedule(0.0)
        except (TypeError, AttributeError):  # It wants an optimiser.
            return MakeScheduler(schedule)
        check_number("schedule(0)", factor)
        return schedule
    check_choice("schedule", schedule, ["auto", *SCHEDULES])
    return SCHEDULES.get(schedule, constant)
