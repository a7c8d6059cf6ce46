"""Fit one peer to the split in a folder, and print its scores as JSON.

Each contender returns the test rows' log probabilities, its point predictions, and 90% intervals
or sets from MAPIE. It needs catboost, lightgbm, ngboost and mapie.
"""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from mapie.conformity_scores import StdConformityScore
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor, TimeSeriesRegressor
from ngboost import NGBClassifier, NGBRegressor
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FOLDS = KFold(5, shuffle=True, random_state=0)
BOOSTING = {"max_iter": 1000, "early_stopping": True, "n_iter_no_change": 20, "random_state": 0}


class Table(NamedTuple):
    """Categories have pandas' type for them. Dates are days, and days of the year."""

    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    groups: np.ndarray | None
    time: str | None
    updated: bool

    def one_hot(self) -> tuple[Any, ...]:
        X, X_test = (pd.get_dummies(rows).to_numpy(float) for rows in (self.X, self.X_test))
        return X, self.y, X_test, self.y_test

    def hold_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions to fit and to stop on: a fifth of the rows or groups, or the newest fifth."""
        if self.time:
            newest = self.X[self.time] > self.X[self.time].quantile(0.8)
            return np.flatnonzero(~newest), np.flatnonzero(newest)
        if self.groups is None:
            return train_test_split(np.arange(len(self.y)), test_size=0.2, random_state=0)
        splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
        return next(splitter.split(self.X, groups=self.groups))


def catboost(table: Table) -> tuple[Any, ...]:
    """Stopped and conformalised on the hold-out; refitted on all rows for its score."""
    X, y, X_test, y_test = table[:4]
    (kept, held), classes = table.hold_out(), y.dtype.kind == "i"
    settings = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
    settings |= {"cat_features": list(X.select_dtypes("category"))}
    settings |= {} if classes else {"loss_function": "RMSEWithUncertainty"}
    kind = CatBoostClassifier if classes else CatBoostRegressor
    first = kind(iterations=3000, learning_rate=0.03, early_stopping_rounds=100, **settings)
    first.fit(X.iloc[kept], y[kept], eval_set=(X.iloc[held], y[held]))
    whole = kind(iterations=first.tree_count_, learning_rate=0.03, **settings).fit(X, y)
    if classes:
        mapie = SplitConformalClassifier(Probabilities(first.predict_proba), 0.9)
        sets = mapie.conformalize(X.iloc[held], y[held]).predict_set(X_test)[1]
        return scored_classes(whole.predict_proba(X_test), y_test, sets)
    normal = Normal(lambda rows: first.predict(rows).T ** [[1], [0.5]])
    mapie = SplitConformalRegressor(normal, 0.9, StdConformityScore())
    bounds = mapie.conformalize(X.iloc[held], y[held]).predict_interval(X_test)[1][..., 0]
    mean, variance = whole.predict(X_test).T
    # Around the refitted means, which have seen the newest rows.
    bounds += (mean - first.predict(X_test)[:, 0])[:, None]
    return norm.logpdf(y_test, mean, variance**0.5), mean, bounds


def lightgbm(table: Table) -> tuple[Any, ...]:
    """Stopped on the hold-out, then cross-conformal. In time, the hold-out gives the residuals."""
    X, y, X_test, y_test = table[:4]
    (kept, held), classes = table.hold_out(), y.dtype.kind == "i"
    kind = LGBMClassifier if classes else LGBMRegressor
    model = kind(n_estimators=2000, learning_rate=0.05, min_child_samples=10, n_jobs=1, verbose=-1)
    stopping = {"eval_set": [(X.iloc[held], y[held])], "callbacks": [early_stopping(50, verbose=0)]}
    first = clone(model).fit(X.iloc[kept], y[kept], **stopping)
    model.set_params(n_estimators=first.best_iteration_)
    if classes:
        return cross_conformal(model, X, y, X_test, y_test)
    if not table.time:
        folds = FOLDS if table.groups is None else GroupKFold(5)
        return cross_conformal_numbers(model, X, y, X_test, y_test, folds, table.groups)
    mapie = TimeSeriesRegressor(first, "aci", "prefit").fit(X.iloc[held], y[held])
    std, bounds = np.sqrt(np.mean(mapie.conformity_scores_**2)), np.empty((len(y_test), 2))
    # The residuals stay, and the newest rows are learned too.
    mapie.estimator_.single_estimator_ = model.fit(X, y)
    for rows in X_test.groupby(table.time).indices.values():
        X_now, level = X_test.iloc[rows], {"confidence_level": 0.9}
        bounds[rows] = mapie.predict(X_now, allow_infinite_bounds=False, **level)[1][..., 0]
        if table.updated:
            mapie.adapt_conformal_inference(X_now.to_numpy(float), y_test[rows], 0.002, **level)
            mapie.update(X_now, y_test[rows])
    mean = model.predict(X_test)
    return norm.logpdf(y_test, mean, std), mean, bounds


def gradient_boosting(table: Table) -> tuple[Any, ...]:
    if table.y.dtype.kind == "i":
        return cross_conformal(HistGradientBoostingClassifier(**BOOSTING), *table.one_hot())
    model = HistGradientBoostingRegressor(min_samples_leaf=5, **BOOSTING)
    return cross_conformal_numbers(model, *table.one_hot())


def logistic(table: Table) -> tuple[Any, ...]:
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000))
    return cross_conformal(model, *table.one_hot())


def cross_conformal(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> tuple[Any, ...]:
    mapie = CrossConformalClassifier(model, 0.9, cv=FOLDS, random_state=0).fit_conformalize(X, y)
    probs = model.fit(X, y).predict_proba(X_test)
    return scored_classes(probs, y_test, mapie.predict_set(X_test)[1])


def cross_conformal_numbers(
    model: Any, X: Any, y: Any, X_test: Any, y_test: Any, folds: Any = FOLDS, groups: Any = None
) -> tuple[Any, ...]:
    """The variance is that of the out-of-fold residuals."""
    mapie = CrossConformalRegressor(model, 0.9, cv=folds).fit_conformalize(X, y, groups)
    mean, bounds = mapie.predict_interval(X_test)
    std = np.sqrt(np.mean(mapie.conformity_scores**2))
    return norm.logpdf(y_test, mean, std), mean, bounds[..., 0]


def scored_classes(probs: np.ndarray, y_test: np.ndarray, sets: np.ndarray) -> tuple[Any, ...]:
    return np.log(probs[np.arange(len(probs)), y_test]), probs.argmax(1), sets[..., 0]


def ngboost(table: Table) -> tuple[Any, ...]:
    """Stopped and conformalised on the hold-out; refitted on all rows for its score."""
    X, y, X_test, y_test = table.one_hot()
    imputer, classes = SimpleImputer().fit(X), y.dtype.kind == "i"
    X, X_test = imputer.transform(X), imputer.transform(X_test)
    kind, settings = NGBClassifier if classes else NGBRegressor, {"verbose": False}
    settings |= {"learning_rate": 0.1 if len(y) > 5000 else 0.02, "random_state": 0}
    kept, held = table.hold_out()
    first = kind(n_estimators=1000, **settings)
    first.fit(X[kept], y[kept], X[held], y[held], early_stopping_rounds=20)
    rounds = first.best_val_loss_itr + 1
    whole = kind(n_estimators=rounds, **settings).fit(X, y)
    if classes:
        stopped = Probabilities(lambda rows: first.predict_proba(rows, rounds))
        mapie = SplitConformalClassifier(stopped, 0.9).conformalize(X[held], y[held])
        return scored_classes(whole.predict_proba(X_test), y_test, mapie.predict_set(X_test)[1])
    stopped = Normal(lambda rows: first.pred_dist(rows, rounds).params.values())
    mapie = SplitConformalRegressor(stopped, 0.9, StdConformityScore())
    bounds = mapie.conformalize(X[held], y[held]).predict_interval(X_test)[1][..., 0]
    normal = whole.pred_dist(X_test)
    return normal.logpdf(y_test), normal.loc, bounds


class _Fitted(BaseEstimator):
    """A function of the rows, as MAPIE takes a fitted model."""

    def __init__(self, function: Any) -> None:
        self.function, self.fitted_ = function, True

    def fit(self, X: Any, y: Any) -> Any:
        return self


class Probabilities(ClassifierMixin, _Fitted):
    classes_ = np.arange(2)

    def predict_proba(self, X: Any) -> Any:
        return self.function(X)

    def predict(self, X: Any) -> Any:
        return self.function(X).argmax(1)


class Normal(RegressorMixin, _Fitted):
    def predict(self, X: Any, return_std: bool = False) -> Any:
        mean, std = self.function(X)
        return (mean, std) if return_std else mean


PEERS = [gradient_boosting, ngboost, logistic, catboost, lightgbm]


def read(folder: str, group: str | None, when: str | None, updated: bool) -> Table:
    train, test = (pd.read_csv(Path(folder, f"{part}.csv")) for part in ("train", "test"))
    y, y_test = train.pop("target").to_numpy(), test.pop("target").to_numpy()
    rows = pd.concat([train, test], ignore_index=True)
    groups = rows.pop(group).to_numpy()[: len(y)] if group else None
    if when:
        dates = pd.to_datetime(rows[when])
        rows[when], rows["day_of_year"] = (dates - dates.min()).dt.days, dates.dt.dayofyear
    for name, column in rows.select_dtypes(exclude="number").items():
        rows[name] = column.fillna("").astype("category")
    rows = rows.rename(columns=lambda name: re.sub(r"\W", "_", name))  # For LightGBM.
    return Table(rows[: len(y)], y, rows[len(y) :], y_test, groups, when, updated)


def main(peer: str, folder: str, roles: str) -> None:
    table, start = read(folder, *json.loads(roles)), time.process_time()
    found = {each.__name__: each for each in PEERS}[peer.replace("-", "_")](table)
    named = dict(zip(("log_probs", "point", "region"), map(np.ndarray.tolist, found), strict=True))
    print(json.dumps(named | {"seconds": time.process_time() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
