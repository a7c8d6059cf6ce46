"""`Classifier` and `Regressor`: the scikit-learn face of dubito."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from dubito import methods
from dubito.api.fitting import prepare, prepare_from
from dubito.api.model_file import Model, read_model, write_model
from dubito.arrays import to_column
from dubito.calibration.conformal import Conformal
from dubito.core.fitted import Fitted, Scored
from dubito.core.method import Method, check_supported
from dubito.core.plan import Augment
from dubito.core.schedules import Schedule
from dubito.data.inputs import Inputs
from dubito.data.sources import InMemory, Stream, open_source
from dubito.data.tables.frame import ColumnWarning, Frame, UnseenValues, reasons
from dubito.data.tables.leaks import LeakWarning, find_leaks
from dubito.data.training import targets_of
from dubito.drift.monitor import DriftMonitor, Reference
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.io.options import Layout
from dubito.likelihoods.base import Categorical, Gaussian, Likelihood
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction, join_rows
from dubito.methods.shift.unlabelled import with_unlabelled
from dubito.storage.files import PathLike

P = TypeVar("P", bound=Prediction)


class Estimator(BaseEstimator, Generic[P]):
    """Neural networks that say how sure they are.

    Parameters
    ----------
    net : "auto", "mlp", "lenet5", "resnet20", or a module's class, factory or instance. Given a
        fitted estimator, training goes on from its members.
    method : a string such as "ensemble(members=10)", or an object from `dubito.methods`.
    epochs, batch_size : "auto" sizes them to the data. With epochs=0, a trained `net` keeps its
        weights, and the method only builds on them.
    optimizer : "adam", "adamw" or "sgd", with `lr`, `weight_decay` and, for SGD, `momentum`.
        "auto" is Adam at a constant 0.001 with no decay, unless the method knows better.
    schedule : "constant", "cosine", "one-cycle", "step", or a function from the share of the
        run that is done to a factor on `lr`.
    clip : the largest gradient norm for each member, or None.
    augment : "crop", "flip" or "crop-flip" for images, or a function from a batch and a
        torch.Generator to a batch.
    validation : the share of rows held out; 0 trains on every row for exactly `epochs`.
    patience : epochs without a better validation loss before a member stops and keeps its best
        weights. "auto" is a fifth of the run, and at least 5; None keeps the last weights.
    pretrained : start every member from `net`'s own weights, to fine-tune them.
    execution : "auto", "stacked" or "loop".
    random_state : the seed. None draws a new one.
    device : "auto", "cpu", "cuda", "cuda:1" or "mps".
    mixed_precision : train in bfloat16 where that is safe.
    n_jobs : processes to share the members among; -1 is one a core.
    checkpoint : a folder. The run is saved there as it goes, and resumes from there.
    verbose : show a progress bar on standard error.

    Attributes
    ----------
    method_ : the method that ran, with "auto" resolved.
    execution_ : which path ran and why, as "stacked: ..." or "loop: ...".
    history_ : training curves by name, each (members, epochs).
    columns_ : how each column of a DataFrame is read, or why it was set aside.
    details_ : what the method learned, by name, such as a temperature or its members' weights.
    """

    _likelihood: ClassVar[type[Likelihood]]

    def __init__(
        self,
        net: Any = "auto",
        method: str | Method = "auto",
        *,
        epochs: int | str = "auto",
        batch_size: int | str = "auto",
        optimizer: str = "auto",
        lr: float | str = "auto",
        weight_decay: float | str = "auto",
        momentum: float = 0.9,
        schedule: str | Schedule = "auto",
        clip: float | None = None,
        augment: str | Augment | None = None,
        validation: float = 0.1,
        patience: int | str | None = "auto",
        pretrained: bool = False,
        execution: str = "auto",
        random_state: Any = 0,
        device: Any = "auto",
        mixed_precision: bool = False,
        n_jobs: int | None = 1,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
    ) -> None:
        self.net = net
        self.method = method
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.lr = lr
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.schedule = schedule
        self.clip = clip
        self.augment = augment
        self.validation = validation
        self.patience = patience
        self.pretrained = pretrained
        self.execution = execution
        self.random_state = random_state
        self.device = device
        self.mixed_precision = mixed_precision
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, *, unlabelled: Any = None) -> Self:
        """Train on an array, tensor, DataFrame or dict with targets `y`, or on a torch Dataset.

        `unlabelled` rows from where the model will be used steer a method's stand-in shifts.
        If it fails, the estimator keeps the model that it had.
        """
        self._model = self._fit(X, y, _warn_of_columns, unlabelled)
        return self

    def _fit(
        self,
        X: Any,
        y: Any,
        review: Callable[[Inputs, list[LeakWarning]], None],
        unlabelled: Any = None,
    ) -> Model:
        """`review` hears how the inputs are read before the time goes into training."""
        method = methods.parse(self.method)
        job = (self.get_params(deep=False), self._likelihood, X, y)
        if isinstance(self.net, Estimator):
            plan, data, inputs = prepare_from(self.net._fitted(), *job)
        else:
            plan, data, inputs = prepare(*job)
        leaks = []
        if isinstance(inputs, Frame) and isinstance(X, pd.DataFrame):
            leaks = find_leaks(inputs, X, to_column(y), self._likelihood is Categorical)
        review(inputs, leaks)
        check_supported(method, plan, data)
        method = method.resolve(plan, data)
        if not plan.epochs and not method.is_post_hoc:
            raise DubitoError(
                f"With epochs=0 nothing trains, and {self.method} needs training. Use single, "
                "laplace, mc-dropout or temperature, or set epochs above 0."
            )
        if unlabelled is not None:
            data = with_unlabelled(data, unlabelled, inputs, method)
        fitted = method.fit(plan, data)
        held_out = fitted.held_out(plan, data)
        conformal = Conformal.of(*held_out) if held_out else Conformal()
        reference = Reference.of(open_source(X), inputs)
        # With the target's name, the command line can score this model on a file.
        layout = Layout(target=y.name if isinstance(getattr(y, "name", 0), str) else None)
        return Model(
            inputs, plan.likelihood, str(method), fitted, conformal, held_out, reference, layout
        )

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Fit the temperature and the conformal thresholds to labelled rows, with no training.

        The model must not have trained on these rows. They replace any earlier calibration.
        """
        model, source = self._fitted(), open_source(X)
        targets = targets_of(source, y)

        def predict(fitted: Fitted) -> Prediction:
            return join_rows(self._predictions(source, fitted), source.rows)

        fitted = model.fitted.calibrated(predict, targets)
        seen = Scored(predict(fitted), targets)
        self._model = replace(model, fitted=fitted, conformal=Conformal.of(*seen), held_out=seen)
        return self

    def predict_dist(self, X: Any) -> P:
        """The whole predictive distribution of each row, with its uncertainty."""
        source = open_source(X)
        return join_rows(self._predictions(source), source.rows)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class, or its predicted mean."""
        return np.concatenate([part.point for part in self._predictions(open_source(X))])

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Flag each row that is unlike the training rows. The false-alarm rate is about 1%."""
        monitor = DriftMonitor(self._fitted().inputs, self._fitted().reference)
        return np.concatenate([monitor.add(chunk) for chunk, _ in open_source(X).chunks()])

    def drift(self, X: Any) -> pd.DataFrame:
        """For each column, whether these rows have `drifted` from the training rows, and how.

        `rows` names the kind of row whose share changed most, from `training` to `new`.
        """
        monitor = DriftMonitor(self._fitted().inputs, self._fitted().reference)
        for chunk, _ in open_source(X).chunks():
            monitor.add(chunk)
        return monitor.drift()

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. `dubito.load` reads it."""
        params = self.get_params(deep=False) | {"method": str(self.method)}
        # Code cannot be stored, and these four belong to the machine and not to the model.
        local = ("device", "n_jobs", "checkpoint", "verbose")
        plain = {
            name: value
            for name, value in params.items()
            if name not in local and isinstance(value, str | Real | None)
        }
        write_model(path, self._fitted(), plain)

    @property
    def method_(self) -> str:
        return self._fitted().method

    @property
    def execution_(self) -> str:
        paths = (f"{run.execution}: {run.reason}" for run in self._fitted().fitted.runs())
        return " / ".join(dict.fromkeys(paths))

    @property
    def history_(self) -> dict[str, np.ndarray]:
        curves = next((run.curves for run in self._fitted().fitted.runs()), {})
        return {name: curve.numpy().copy() for name, curve in curves.items()}

    @property
    def details_(self) -> dict[str, Any]:
        return deepcopy(self._fitted().fitted.details())

    @property
    def columns_(self) -> dict[str, str]:
        if not isinstance(inputs := self._fitted().inputs, Frame):
            raise AttributeError("Only a built-in network on a DataFrame chooses its columns.")
        return inputs.describe()

    @property
    def n_features_in_(self) -> int:
        if not (inputs := self._fitted().inputs).shape or getattr(inputs, "dictionary", None):
            raise AttributeError("Wrapped modules and dictionaries have no fixed features.")
        return len(inputs.names) if isinstance(inputs, Frame) else int(np.prod(inputs.shape))

    @property
    def feature_names_in_(self) -> np.ndarray:
        columns = getattr(self._fitted().inputs, "columns", None)
        if columns is None:
            raise AttributeError("The training data had no column names.")
        return np.array(columns, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _predictions(self, source: InMemory | Stream, fitted: Fitted | None = None) -> Iterator[P]:
        model, device, start = self._fitted(), resolve_device(self.device), 0
        fitted = fitted or model.fitted
        # With more members, fewer rows at a time: working memory stays the same.
        rows = max(2**21 // (fitted.members * model.likelihood.width), 1)
        unseen_values = UnseenValues(model.inputs) if isinstance(model.inputs, Frame) else None
        for chunk, _ in source.chunks(model.inputs.shape):
            model.inputs.check_kind(chunk)
            if unseen_values:
                unseen_values.add(
                    chunk := unseen_values.frame.read(chunk, start, type(self).__name__)
                )
            x = model.inputs.encode(chunk, start, type(self).__name__)
            yield from (cast(P, fitted.predict(part.to(device))) for part in x.split(rows))
            start += len(x)
        for note in unseen_values.notes() if unseen_values else ():
            warnings.warn(note, ColumnWarning, stacklevel=3)


class Classifier(ClassifierMixin, Estimator[ClassPrediction]):
    __doc__ = Estimator.__doc__
    _likelihood = Categorical

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        return np.concatenate([part.probs for part in self._predictions(open_source(X))])

    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Boolean (rows, classes): sets that hold the true class for `level` of the rows or more.

        The guarantee assumes that new rows resemble those held out by `fit`, or given to
        `calibrate`.
        """
        conformal = self._fitted().conformal
        return np.concatenate([conformal.sets(p, level) for p in self._predictions(open_source(X))])

    @property
    def classes_(self) -> np.ndarray:
        return cast(Categorical, self._fitted().likelihood).classes


class Regressor(RegressorMixin, Estimator[GaussianPrediction]):
    __doc__ = Estimator.__doc__
    _likelihood = Gaussian

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper): conformal intervals that hold the target for `level` of the rows.

        The guarantee assumes that new rows resemble those held out by `fit`, or given to
        `calibrate`.
        """
        conformal = self._fitted().conformal
        parts = [conformal.interval(p, level) for p in self._predictions(open_source(X))]
        lower, upper = map(np.concatenate, zip(*parts, strict=True))
        return lower, upper


def _warn_of_columns(inputs: Inputs, leaks: list[LeakWarning]) -> None:
    if isinstance(inputs, Frame) and inputs.aside:
        warnings.warn(f"Set aside: {reasons(inputs.aside)}.", ColumnWarning, stacklevel=4)
    for leak in leaks:
        warnings.warn(leak, stacklevel=4)


def load(
    path: PathLike, net: Any = None, *, gate: Any = None, device: Any = "auto"
) -> Classifier | Regressor:
    """Read a model that `save` wrote. No code in the file is run.

    A model of your own module needs that module as `net`: its class, factory or an instance.
    One of several unlike modules needs a list of them, in the order that they were given in.
    A mixture of experts with a gate of your own needs that as `gate`.
    """
    model, params = read_model(path, net=net, gate=gate)
    kind = Classifier if isinstance(model.likelihood, Categorical) else Regressor
    known = kind().get_params()
    estimator = kind(**{"net": net} | {k: v for k, v in params.items() if k in known})
    estimator.device, estimator._model = device, model
    return estimator
