"""`wrap`: an estimator over modules that were trained elsewhere."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from dubito.api.estimators import Classifier, Regressor
from dubito.api.model_file import Model
from dubito.arrays import to_column, to_floats
from dubito.core.dictionary import DictionaryLayout
from dubito.core.fitted import Fitted, FittedWrapper, Pool, pooled
from dubito.core.input_spec import InputSpec
from dubito.data.inputs import AsGiven
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_choice
from dubito.likelihoods.base import VARIANCE_FLOOR, Categorical, Gaussian, Likelihood
from dubito.likelihoods.prediction import GaussianPrediction, Prediction
from dubito.nets.user.module import UserModule
from dubito.nets.user.probe import Probe, probe


def wrap(
    modules: nn.Module | Sequence[nn.Module],
    task: str = "classification",
    *,
    classes: Any = None,
    weights: Any = None,
    device: Any = "auto",
) -> Classifier | Regressor:
    """An estimator that predicts, calibrates and saves with copies of trained modules.

    The modules may be unlike. They get the inputs as given, a tensor or a dictionary, and return
    logits, or a mean or (mean, raw variance) in the target's units. `classes` names the logits'
    columns, which are otherwise 0, 1, ...; `weights` are the members' shares in the mixture.

    >>> import torch
    >>> clf = wrap([torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)], classes=["a", "b", "c"])
    >>> clf.predict_dist(torch.zeros(10, 4))
    <ClassPrediction: 10 rows, 2 members>
    """
    check_choice("task", task, ["classification", "regression"])
    listed = isinstance(modules, Sequence | nn.ModuleList)
    given: list[Any] = list(modules) if listed else [modules]  # type: ignore[arg-type]
    if not given or not all(isinstance(module, nn.Module) for module in given):
        raise DubitoError("wrap takes trained torch.nn.Module instances. Give one, or a list.")
    if task == "regression" and classes is not None:
        raise DubitoError("classes is for classification. Leave it out.")

    architectures = [
        replace(UserModule.of(module, pretrained=True), place=i) for i, module in enumerate(given)
    ]
    probes = [probe(architecture) for architecture in architectures]
    likelihood = Gaussian() if task == "regression" else _categorical(probes, classes)
    if len(dtypes := {each.dtype for each in probes}) > 1:
        raise DubitoError(
            f"The modules take different types ({', '.join(sorted(dtypes))}). "
            "Convert them to one, for instance with module.float()."
        )
    floats = (p.dtype for p in given[0].parameters() if p.is_floating_point())
    dictionary = DictionaryLayout(str(next(floats, "float32")).removeprefix("torch."))
    architectures = [replace(architecture, dictionary=dictionary) for architecture in architectures]
    members = tuple(_member(*pair, likelihood) for pair in zip(architectures, probes, strict=True))
    fitted = pooled(members) if weights is None else Pool(members, _shares(weights, len(members)))
    if task == "regression" and any(each.width == 1 for each in probes):
        warnings.warn(
            "A module returns a mean and no variance, so until calibrate is called the model "
            "knows nothing of the noise, and its intervals are too narrow.",
            stacklevel=2,
        )
        fitted = WithSharedNoise(fitted, tuple(each.width == 1 for each in probes))

    kind = Regressor if task == "regression" else Classifier
    estimator = kind(
        given if len(given) > 1 else given[0], "single", pretrained=True, device=device
    )
    inputs = AsGiven((), dtypes.pop(), dictionary=dictionary)
    estimator._model = Model(inputs, likelihood, "wrapped", fitted)
    return estimator


@dataclass(frozen=True, eq=False, repr=False)
class WithSharedNoise(FittedWrapper, kind="noisy"):
    """Gives the members that are `bare` of a variance one `noise`, which `calibrate` measures."""

    bare: tuple[bool, ...]
    noise: float = VARIANCE_FLOOR

    def predict(self, x: Tensor) -> Prediction:
        p = self.base.predict(x)
        assert isinstance(p, GaussianPrediction)
        variances = np.where(np.array(self.bare)[:, None], self.noise, p.member_variances)
        return replace(p, member_variances=variances)

    def answers(self, x: Tensor) -> Tensor:
        return self.base.answers(x)

    def calibrated(self, predict: Callable[[Fitted], Prediction], y: np.ndarray) -> Fitted:
        noise = np.mean((predict(self).point - to_floats(y, "y")) ** 2)
        noisy = replace(self, noise=float(noise) if noise > 0 else VARIANCE_FLOOR)
        return Fitted.calibrated(noisy, predict, y)


def _member(architecture: UserModule, found: Probe, likelihood: Likelihood) -> Networks:
    if found.sample is not None:
        architecture = architecture.sized_for(InputSpec.of(found.sample))
        likelihood.suited_to(architecture.endings())
    return Networks.as_built(architecture, likelihood, (0,))


def _categorical(probes: Sequence[Probe], classes: Any) -> Categorical:
    # A width that was only read off the last layer yields to the user's word.
    widths = [
        max(p.width, 2) for p in probes if p.width and (classes is None or p.sample is not None)
    ]
    if len(set(widths)) > 1:
        raise DubitoError(
            f"The modules disagree on the number of classes: {', '.join(map(str, widths))}. "
            "Wrap only modules that were trained on the same classes."
        )
    if classes is None and not widths:
        raise DubitoError("Cannot tell how many classes the modules have. Pass classes=[...].")
    labels = np.arange(widths[0]) if classes is None else to_column(classes)
    if len(set(labels.tolist())) != len(labels) or widths[:1] not in ([], [len(labels)]):
        raise DubitoError(
            f"classes must name each of the modules' {widths[0] if widths else 'own'} classes "
            f"once; got {labels.tolist()}."
        )
    return Categorical(labels)


def _shares(weights: Any, members: int) -> tuple[float, ...]:
    values = to_floats(weights, "weights")
    usable = np.isfinite(values).all() and (values >= 0).all() and values.any()
    if values.shape != (members,) or not usable:
        raise DubitoError(f"weights must be {members} numbers, none below 0 and not all 0.")
    return tuple((values / values.sum()).tolist())
