"""`wrap` beside MAPIE and scikit-learn's calibration, around the same fitted models.

    pip install mapie
    python benchmarks/wrapped.py --data-dir DATA [intervals] [later] [classes]

Each table's rows are dealt at random: half to train, a quarter to calibrate and a quarter to test.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dubito

LEVEL = 0.9
_TARGETS = {"diamonds": "price", "insurance": "charges", "store_sales": "Weekly_Sales", "bank": "y"}
CLASSIFIERS = {
    "logistic": lambda: LogisticRegression(class_weight="balanced", max_iter=1000),
    "forest": lambda: RandomForestClassifier(class_weight="balanced", random_state=0),
    "boosting": lambda: HistGradientBoostingClassifier(class_weight="balanced", random_state=0),
}


def read(name: str, tables: Path) -> tuple[pd.DataFrame, pd.Series]:
    """In order of time, where there is one."""
    if name == "bikes":
        rows = pd.read_csv(tables / "bike_sharing" / "hour.csv")
        return rows.drop(columns=["instant", "dteday", "casual", "registered", "cnt"]), rows["cnt"]
    if name == "adult":
        rows = pd.read_csv(tables / "adult" / "adult.data", header=None, skipinitialspace=True)
        return rows.drop(columns=14).add_prefix("x"), rows[14]
    if name == "wine":
        rows = pd.read_csv(tables / "wine_quality" / "winequality-white.csv", sep=";")
        return rows.drop(columns="quality"), rows["quality"].clip(4, 8)
    parts = (pd.read_csv(tables / name / f"{part}.csv") for part in ("train", "test"))
    rows = pd.concat(parts, ignore_index=True)
    if name == "store_sales":
        days = pd.to_datetime(rows.pop("Date"), dayfirst=True) - pd.Timestamp("2010-01-01")
        rows = rows.assign(day=days.dt.days).sort_values("day", ignore_index=True)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    return rows.drop(columns=_TARGETS[name]), rows[_TARGETS[name]]


def parts(X: pd.DataFrame, y: pd.Series, seed: int | None) -> Iterator[tuple]:
    """To train, to calibrate and to test. With no seed, in the rows' own order."""
    order = np.arange(len(y)) if seed is None else np.random.default_rng(seed).permutation(len(y))
    for rows in np.split(order, [len(y) // 2, 3 * len(y) // 4]):
        yield X.iloc[rows], y.iloc[rows]


def intervals(X: pd.DataFrame, y: pd.Series, seed: int | None) -> dict[str, float]:
    from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor

    train, calibration, (X_test, y_test) = parts(X, y, seed)
    model = LGBMRegressor(verbose=-1).fit(*train)
    levels = (1 - LEVEL) / 2, (1 + LEVEL) / 2, 0.5
    quantiles = [
        LGBMRegressor(objective="quantile", alpha=q, verbose=-1).fit(*train) for q in levels
    ]
    peers = {
        "split": SplitConformalRegressor(model, LEVEL, prefit=True),
        "quantiles": ConformalizedQuantileRegressor(quantiles, LEVEL, prefit=True),
    }
    found = {"dubito": dubito.wrap(model).calibrate(*calibration).predict_interval(X_test, LEVEL)}
    for name, peer in peers.items():
        found[name] = peer.conformalize(*calibration).predict_interval(X_test)[1][:, :, 0].T
    figures, truth = {}, y_test.to_numpy()
    for name, (lower, upper) in found.items():
        missed = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        figures[f"{name} coverage"] = np.mean(missed == 0)
        figures[f"{name} score"] = np.mean(upper - lower + 2 / (1 - LEVEL) * missed)
    return figures


def show_intervals(tables: Path, seeds: dict[str, list[int | None]]) -> None:
    found = {}
    for name, each in seeds.items():
        X, y = read(name, tables)
        found[name] = pd.DataFrame(intervals(X, y, seed) for seed in each).mean()
    table = pd.DataFrame(found).T
    shown = table.filter(like="coverage")
    for peer in ("split", "quantiles"):
        shown[f"score over {peer}"] = table["dubito score"] / table[f"{peer} score"]
    print(shown.round(3).to_string())


def classes(X: pd.DataFrame, y: pd.Series, make, seed: int) -> dict[str, float]:
    train, calibration, (X_test, y_test) = parts(X, y, seed)
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    texts = make_column_selector(dtype_exclude="number")
    columns = make_column_transformer((one_hot, texts), remainder=StandardScaler())
    model = make_pipeline(columns, make()).fit(*train)
    contenders = {"as it is": model, "dubito": dubito.wrap(model).calibrate(*calibration)}
    for method in ("sigmoid", "isotonic", "temperature"):
        peer = CalibratedClassifierCV(FrozenEstimator(model), method=method)
        contenders[method] = peer.fit(calibration[0], calibration[1].to_numpy())
    return {name: log_loss(y_test, each.predict_proba(X_test)) for name, each in contenders.items()}


def show_classes(tables: Path, seeds: int) -> None:
    found = {}
    for name in ("bank", "adult", "wine"):
        X, y = read(name, tables)
        for kind, make in CLASSIFIERS.items():
            found[name, kind] = pd.DataFrame(classes(X, y, make, s) for s in range(seeds)).mean()
    print(pd.DataFrame(found).T.round(4).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["intervals", "later", "classes"])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds tables/")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    tables, seeds = given.data_dir / "tables", [*range(100, 100 + given.seeds)]
    if "intervals" in given.parts:
        names = ("diamonds", "insurance", "bikes", "store_sales")
        show_intervals(tables, dict.fromkeys(names, seeds))
    if "later" in given.parts:
        show_intervals(tables, {"bikes": [None], "store_sales": [None]})
    if "classes" in given.parts:
        show_classes(tables, given.seeds // 2)


if __name__ == "__main__":
    main()
