"""What `Classifier` and `Regressor` share: their settings, `fit`, and all that needs no task."""

import copy
import math
import os
import pickle
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dubito.core.input_spec import InputKind
from dubito.data.folders import list_images
from dubito.data.inputs import Unread
from dubito.data.sampling import Sampling
from dubito.data.tables.frame import Frame, reasons
from dubito.errors import ColumnWarning, DubitoError
from dubito.methods.settings import DEFAULTS, Parameters, Settings
from dubito.model.calibrating import calibrated, updated
from dubito.model.copying import copy_of_net, pickled
from dubito.model.file import storable_params, write_model
from dubito.model.fitting import prepare
from dubito.model.model import Model
from dubito.model.modules import plain_modules
from dubito.model.predict_table import TablePredictor
from dubito.storage.files import PathLike, say
from dubito.storage.replacing import MODEL, check_replaceable
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.prediction import Prediction
from dubito.use.decide.rules import Policy
from dubito.use.drift.outliers import FALSE_ALARMS
from dubito.use.explain.explainer import Explainer
from dubito.use.monitor.estimate import Estimate, caution_on_weights

P = TypeVar("P", bound=Prediction)


class Estimator(Parameters, BaseEstimator, Generic[P]):
    """Neural networks that say how sure they are.

    Parameters
    ----------
    net : str, Module, callable or estimator
        "auto", "mlp", "lenet5", "resnet20", "unet", or a module's class, factory or instance.
        Given a fitted estimator, training goes on from its members.
    method : str or Method
        A string such as "ensemble(members=10)", or an object from `dubito.methods`.
    backbone : str, path, Module or None
        The pretrained network for images and texts: a name on the Hugging Face Hub, a folder or a
        module. "auto" takes one for texts, and for image files over 64 pixels.
    likelihood : str
        For a Regressor: "gaussian", "positive" for skewed amounts, "count", or limits such as
        "bounded(0, 5)". "auto" chooses for the default `net`, `method` and `loss`, and is otherwise
        Gaussian.
    ignore : int, str or None
        For masks and tags: the target that stands for none, as None and NaN always do. "auto" is
        255 in a mask of classes, unless all its pixels are 0 or 255, and -100 among tokens.
    epochs : int or "auto"
        The most passes over the training rows; "auto" sizes that to the data. With 0, a trained
        `net` keeps its weights, and the method only builds on them.
    batch_size : int or "auto"
        How many rows a batch has; "auto" sizes that to the data.
    accumulate : int
        How many batches' gradients make one step.
    loss : callable or None
        `loss(outputs, y)` gives a loss for each row, from what one member's module returned. It
        replaces the negative log likelihood in training and early stopping.
    optimizer : str, type or callable
        "adam", "adamw" or "sgd"; "auto" is Adam unless the method knows better. Or a torch
        optimiser's class, which gets `lr` and `weight_decay` if you set them, and for SGD
        `momentum`. Or a function from a member's module to a torch optimiser or a
        list of them, which sets those three itself.
    lr : float or "auto"
        The learning rate. "auto" is 0.001 unless the method knows better.
    weight_decay : float or "auto"
        As in torch. "auto" is 0 unless the method knows better.
    momentum : float
        The momentum of SGD.
    schedule : str or callable
        "constant", "cosine", "one-cycle", "step", or a function from the share of the run that is
        done to a factor on `lr`. Or one of torch's schedulers, as a class or as a function of an
        optimiser. "auto" is constant unless the method knows better.
    clip : float or None
        The largest gradient norm for each member.
    augment : str, callable or None
        "crop", "flip" or "crop-flip" for images, or a function from a batch and a torch.Generator
        to a batch. With masks, that function takes (x, y, generator) and gives (x, y).
    validation : float
        The share of rows held out; 0 trains on every row for exactly `epochs`.
    patience : int, "auto" or None
        Epochs without a better validation loss before a member stops and keeps its best weights.
        "auto" is a fifth of the run, and at least 5; None keeps the last weights.
    pretrained : bool
        Whether every member starts from `net`'s own weights, to fine-tune them.
    execution : str
        "auto", "stacked" or "loop"; or "graph", which replays each step as a CUDA graph and is
        untried on a GPU.
    random_state : int, RandomState, Generator or None
        The seed, or a NumPy generator to draw it from. None draws a new one.
    device : str or torch.device
        "auto", "cpu", "cuda", "cuda:1" or "mps".
    mixed_precision : bool or "auto"
        Whether to train in bfloat16 where that is safe. With "auto", the default method does so
        for a convolutional classifier, on a CPU that has bfloat16.
    n_jobs : int or None
        How many processes share the members. None is 1, and -1 is one for each of torch's threads,
        which is usually one a core.
    checkpoint : path or None
        A folder. The run is saved there as it goes, and resumes from there.
    callbacks : list of callable or None
        Each is called once an epoch with an event that has `epoch`, `epochs`, `run`, `metrics` and
        `stopped`. It stops the run by returning True.
    verbose : bool
        Whether to show a progress bar on standard error.

    Attributes
    ----------
    method_ : str
        The method that ran, with "auto" resolved.
    execution_ : str
        Which path ran and why, as "stacked: ...", "loop: ..." or "graph: ...".
    history_ : dict of str to ndarray
        Training curves by name, each (members, epochs).
    columns_ : dict of str to str
        How each column of a DataFrame is read, or why it was set aside.
    details_ : dict
        What the method learned, by name, such as a temperature or its members' weights.
    held_out_ : Series
        Scores on rows that were not trained on, as `dubito fit` prints them.
    classes_ : ndarray
        A Classifier's classes, in the order of the columns of `predict_proba`.
    n_features_in_ : int
        How many columns, or values, a training row had.
    feature_names_in_ : ndarray
        The names of the training columns, if they had any.
    """

    _likelihood: ClassVar[type[Likelihood]]
    dubito_model_: Model

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        unlabelled: Any = None,
        skip_broken: bool = False,
    ) -> Self:
        """Train on an array, DataFrame, dict, images or texts with targets `y`; or on a Dataset or
        a folder of classes.

        If it fails, the estimator keeps the model that it had.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The training rows.
        y : array_like or None
            (rows,), or (rows, targets) for several numbers or several yes/no labels. A Classifier
            also takes soft labels: (rows, classes) of probabilities. Or a mask for each image, or
            a list of tags for each list of words. None if X holds the targets.
        sample_weight : array_like, str or None
            How many rows each counts for; 0 leaves it out. Like the next two, it is a value for
            each row, or the name of a column of X.
        groups : array_like, str, False or None
            Which rows come from one subject, if all new rows will be new subjects'. None looks for
            such a column, and then tells known subjects from new ones. False does not look.
        time : array_like, str, False or None
            Dates or numbers, if all new rows will be later. None and False are as for `groups`.
        X_val, y_val : as X and y, or None
            Rows to stop and calibrate on, in place of any that would be held out of X.
        unlabelled : as X, or None
            Rows from where the model will be used, to steer a method's stand-in shifts.
        skip_broken : bool
            Whether to name an image that cannot be read, and pass over it.
        """
        if self.__sklearn_is_fitted__() and not self.dubito_model_.runs_in_torch:
            raise DubitoError("A wrapped model is not trained again. Call calibrate, not fit.")
        settings = Settings(**{name: getattr(self, name) for name in DEFAULTS})
        start = model_of(self.net) if isinstance(self.net, Estimator) else None
        sampling = Sampling(sample_weight, groups, time)
        prepared = prepare(
            settings,
            self._likelihood,
            X,
            y,
            sampling=sampling,
            validation=(X_val, y_val),
            start=start,
            skip_broken=skip_broken,
        )
        for note in prepared.notes:
            warnings.warn(note, ColumnWarning, stacklevel=2)
        aside = prepared.inputs.aside if isinstance(prepared.inputs, Frame) else {}
        if aside := {name: why for name, why in aside.items() if name not in sampling.columns}:
            warnings.warn(f"Set aside: {reasons(aside)}.", ColumnWarning, stacklevel=2)
        for warning in prepared.leaks:
            warnings.warn(warning, stacklevel=2)
        if settings.verbose and prepared.likelihood_choice:
            say(f"Likelihood: {prepared.likelihood_choice}.")
        self.dubito_model_ = prepared.run(unlabelled)
        return self

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit the confidence and the conformal thresholds to labelled rows, with no training.

        They replace any earlier calibration of rows of their kind, such as later rows. Of a
        wrapped model that is no PyTorch module, they replace all of it.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            Rows that the model has not trained on. A batch of those that it has is refused.
        y : array_like or None
            Their targets. None if X holds them.
        sample_weight : array_like, str or None
            How many rows each counts for: a value for each row, or the name of a column of X.
        groups : array_like, str, False or None
            As in `fit`. None is the column that was named before, if X has it.
        time : array_like, str, False or None
            The same, and only for a wrapped model that is no PyTorch module.
        """
        self.dubito_model_ = calibrated(model_of(self), X, y, sample_weight, groups, time)
        return self

    def adapt(self, X: Any) -> Self:
        """Fit batch norms, the temperature and the conformal thresholds to rows with no labels.

        If they have not shifted, or only in their shares of the classes, it warns and changes
        nothing. Each call replaces the last.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            A few hundred rows from where the model is used.
        """
        self.dubito_model_, found = model_of(self).adapted(X)
        if warning := found.warning if found.fitted else found.note:
            warnings.warn(warning, stacklevel=2)
        return self

    def update(self, X: Any, y: Any = None) -> Self:
        """Adapt the calibration to labels as they arrive, so that coverage holds under drift.

        Intervals, quantiles, sets and `max_error` follow. Nothing is trained, so `predict` stays.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            Give each row once, after it was predicted. Rows count in the order of the model's
            column of times, or else as they stand.
        y : array_like or None
            Their targets. None if X holds them.
        """
        self.dubito_model_ = updated(model_of(self), X, y)
        return self

    def predict_dist(self, X: Any) -> P:
        """The whole predictive distribution of each row, with its uncertainty.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        """
        return cast(P, model_of(self).predict(X))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class, or its predicted mean.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        """
        return model_of(self).each(X, lambda part: part.point())

    def predict_table(
        self,
        X: Any,
        level: float = 0.9,
        *,
        quantiles: Sequence[float] = (),
        by_class: bool | None = None,
        explain: bool = False,
        **deciding: Any,
    ) -> pd.DataFrame:
        """The table that `dubito predict` writes: each row's answer, its doubt and its flag.

        A tagger's has a row for each word. A segmenter's has each image's mean doubt and its rank.

        Parameters
        ----------
        X : rows
            In any form that `fit` takes. A DataFrame's index is kept.
        level : float
            The share of rows that the sets or intervals should cover.
        quantiles : list of float
            For a number, each adds a column such as `quantile_0.9`.
        by_class : bool or None
            As in `predict_set`.
        explain : bool
            Whether to add an `explanation` in words.
        **deciding : Any
            Any arguments of `decide`, such as `costs`, which add its columns.
        """
        model = model_of(self).with_sets(by_class)
        policy = Policy.of(model, **deciding) if deciding else None
        answers = TablePredictor(model, level, np.ravel(quantiles).tolist(), policy, explain)
        if isinstance(X, pd.DataFrame) and not len(X):
            return answers.no_rows().set_axis(X.index)
        table = answers.whole_table(X)
        for warning in answers.warnings("Label some of these, and call calibrate."):
            warnings.warn(warning, stacklevel=2)
        if isinstance(X, str | os.PathLike):
            table.insert(0, "file", list(list_images(os.fspath(X), lambda note: None)))
        by_word = model.dense and not model.dense.of_images
        has_index = isinstance(X, pd.DataFrame | pd.Series) and not by_word
        return table.set_axis(X.index) if has_index else table

    def unfamiliar(self, X: Any, rate: float = 0.01) -> np.ndarray:
        """Flag each row that is unlike the training rows. `rate` is the share of false alarms.

        After `wrap`, the rows that were given to `calibrate` stand for the training rows.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        rate : float
            The share of ordinary rows that may be flagged, between 0 and 1.
        """
        model = model_of(self)
        monitor = model.monitor(rate)
        if rate != FALSE_ALARMS and monitor.false_alarms > 1.1 * rate:
            warnings.warn(
                f"This model has seen too few rows for a rate of {rate:g}, and may flag "
                f"{monitor.false_alarms:.2g} of ordinary rows. Raise the rate, or fit on more.",
                stacklevel=2,
            )
        return np.concatenate([monitor.add(chunk) for chunk in model.chunks(X)])

    def drift(self, X: Any) -> pd.DataFrame:
        """For each column, whether these rows have `drifted` from the training rows, and how.

        `rows` names the kind of row whose share changed most, from `training` to `new`.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        """
        monitor = model_of(self).monitor()
        for chunk in model_of(self).chunks(X):
            monitor.add(chunk)
        return monitor.drift()

    def explain(self, X: Any) -> pd.DataFrame:
        """Shapley values for each column of each row; or for a text's words, or an image's ninths.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.

        Returns
        -------
        DataFrame
            It has these columns:

            - `row`, `column`: the row's position in X, and the part of it.
            - `prediction`: how much that moves the mean, or the probability of `class`. A row's add
              up to its prediction less `baseline`.
            - `uncertainty`: how much it adds to the standard deviation, or to the entropy.
            - `unfamiliar`: whether it is among the parts that make the row unfamiliar.
            - `value`: for a table, the cell.
            - `baseline`: the mean prediction for typical training rows, or that for a blank text or
              image.
            - `class`: the likeliest, or of two classes always the second.
        """
        return Explainer.asked_of(model_of(self)).frame(X)

    def estimate(self, X: Any) -> pd.DataFrame:
        """The accuracy or RMSE to expect on rows with no labels: `estimate`, `lower` and `upper`.

        Two classes also get the second one's precision and recall. The range is at 90%. It assumes
        that the target depends on the inputs as it did, which no unlabelled rows can show.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        """
        found = Estimate.of(model_of(self), X)
        for warning in filter(None, [found.warning(), caution_on_weights(model_of(self))]):
            warnings.warn(warning, stacklevel=2)
        return found.frame()

    def modules(self) -> list[nn.Module]:
        """The members as new, plain modules on the CPU, in evaluation mode.

        They are of your own class if you gave one. Calibration is no part of them: a warning names
        whatever makes their mean differ from the model's prediction, and sets, intervals and
        `unfamiliar` always stay with the model.
        """
        modules, lacking = plain_modules(model_of(self))
        if lacking:
            warnings.warn(lacking, stacklevel=2)
        return modules

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. `dubito.load` reads it.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        params = storable_params(self.get_params(deep=False))
        check_replaceable(path, MODEL)
        write_model(path, replace(model_of(self), params=params))

    @property
    def method_(self) -> str:
        return model_of(self).method

    @property
    def execution_(self) -> str:
        return model_of(self).execution()

    @property
    def history_(self) -> dict[str, np.ndarray]:
        return model_of(self).history()

    @property
    def details_(self) -> dict[str, Any]:
        model = model_of(self)
        choice = {"likelihood": model.likelihood_choice} if model.likelihood_choice else {}
        if before := model.unadapted:
            return deepcopy(before.fitted.details()) | choice | {"adaptation": before.note}
        return deepcopy(model.predictor.details()) | choice

    @property
    def held_out_(self) -> pd.Series:
        if (scores := model_of(self).held_out_scores()) is None:
            raise AttributeError(
                "This model has no held-out scores. Fit with validation above 0, or calibrate it."
            )
        return pd.Series(scores, name="held_out")

    @property
    def columns_(self) -> dict[str, str]:
        if not isinstance(inputs := model_of(self).inputs, Frame):
            raise AttributeError("Only a built-in network on a DataFrame chooses its columns.")
        return inputs.describe()

    @property
    def n_features_in_(self) -> int:
        inputs = model_of(self).inputs
        if (
            not inputs.shape
            or isinstance(inputs, Unread)
            or inputs.spec.kind is InputKind.DICTIONARY
        ):
            raise AttributeError("Wrapped modules and dictionaries have no fixed features.")
        return len(inputs.names) if isinstance(inputs, Frame) else math.prod(inputs.shape)

    @property
    def feature_names_in_(self) -> np.ndarray:
        columns = getattr(model_of(self).inputs, "columns", None)
        if columns is None:
            raise AttributeError("The training data had no column names.")
        return np.array(columns, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "dubito_model_" in vars(self)

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would unfit a fitted `net`, and fail to copy some modules.
        # Callbacks are shared, as they write to logs.
        bare = copy.copy(self)
        bare.net = bare.method = "auto"
        bare.callbacks = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.net, twin.method = copy_of_net(self.net), self.method
        twin.callbacks = self.callbacks
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {"pickled": pickled(self.__dict__)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickle.loads(state["pickled"]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags


def model_of(estimator: Estimator[Any]) -> Model:
    """A fitted estimator's model, on the estimator's device."""
    check_is_fitted(estimator)
    return estimator.dubito_model_.used_by(type(estimator).__name__, estimator.device)
