"""Whether intervals cover, and whether drift is noticed, on real tables with and without shift.

Usage: python benchmarks/intervals.py DATA_DIR [coverage] [alarms] [shift]

DATA_DIR holds uci/concrete.txt, and under tables/ the folders adult, bike_sharing, penguins and
wine_quality with the files as they are published.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import dubito
from dubito.use.drift.watch import DriftMonitor

# A small table's test set is noisy, so it gets more splits.
SPLITS = {"concrete": 5, "penguins": 20, "red wine": 5}
ALARM_SPLITS, DRAWS = 40, 20
Table = tuple[pd.DataFrame, pd.Series]


def read(root: Path) -> dict[str, Table]:
    def split(frame: pd.DataFrame, target: str | int, *drop: str) -> Table:
        frame = frame.dropna(subset=target)
        return frame.drop(columns=[target, *drop]), frame[target]

    folder = root / "tables"
    red, white = (folder / f"wine_quality/winequality-{kind}.csv" for kind in ("red", "white"))
    bikes = pd.read_csv(folder / "bike_sharing/hour.csv")
    return {
        "concrete": split(pd.DataFrame(np.loadtxt(root / "uci/concrete.txt")), 8),
        "penguins": split(pd.read_csv(folder / "penguins/penguins_raw.csv"), "Body Mass (g)"),
        "red wine": split(pd.read_csv(red, sep=";"), "quality"),
        "white wine": split(pd.read_csv(white, sep=";"), "quality"),
        "bikes": split(bikes, "cnt", "casual", "registered"),
        "adult": split(pd.read_csv(folder / "adult/adult.data", header=None), 0),
    }


def covered(model: dubito.Regressor, X: pd.DataFrame, y: pd.Series) -> tuple[float, float]:
    lower, upper = model.predict_interval(X, 0.9)
    return y.between(lower, upper).mean(), (upper - lower).mean()


def watched(model: dubito.Regressor, X: pd.DataFrame) -> tuple[float, str | None]:
    """The share of unfamiliar rows, and the warning that `dubito predict` would give."""
    monitor = DriftMonitor(model.dubito_model_.inputs, model.dubito_model_.reference)
    return monitor.add(X).mean(), monitor.warning()


def coverage(tables: dict[str, Table]) -> None:
    for name, splits in SPLITS.items():
        shares = []
        for seed in range(splits):
            X, X_test, y, y_test = train_test_split(*tables[name], random_state=seed)
            shares.append(covered(dubito.Regressor().fit(X, y), X_test, y_test)[0])
        print(f"{name}: {np.mean(shares):.1%} covered, {min(shares):.1%} to {max(shares):.1%}")


def alarms(tables: dict[str, Table]) -> None:
    """Drift is judged on the inputs alone, so any model will do."""
    for name in ("concrete", "penguins", "red wine", "bikes", "adult"):
        shares, warned = [], []
        for seed in range(ALARM_SPLITS):
            X, X_test, y, _ = train_test_split(*tables[name], random_state=seed)
            model = dubito.Regressor("mlp(hidden=[2])", "single", epochs=1, batch_size=4096)
            share, warning = watched(model.fit(X, y), X_test)
            shares.append(share)
            warned += [warning is not None, watched(model, X_test[:20])[1] is not None]
        print(f"{name}: {np.mean(shares):.2%} unfamiliar, {sum(warned)} of {len(warned)} warned")


def shift(tables: dict[str, Table]) -> None:
    X, y = tables["bikes"]
    cases = {
        "red to white wine": (tables["red wine"], tables["white wine"]),
        "bikes, 2011 to 2012": [(X[X.yr == year], y[X.yr == year]) for year in (0, 1)],
    }
    for name, (old, new) in cases.items():
        model = dubito.Regressor().fit(*old)
        print("{}: {:.1%} covered, width {:.3g}".format(name, *covered(model, *new)))
        print("  {:.1%} unfamiliar; warning: {}".format(*watched(model, new[0])))
        found = []
        for seed in range(DRAWS):
            X_few, X_rest, y_few, y_rest = train_test_split(*new, train_size=200, random_state=seed)
            found.append(covered(model.calibrate(X_few, y_few), X_rest, y_rest))
        shares, widths = np.array(found).T
        print(
            f"  calibrated on 200 rows: {shares.mean():.1%} of the rest, {shares.min():.1%} to "
            f"{shares.max():.1%}, width {widths.mean():.3g}; {(shares < 0.86).sum()} under 86%"
        )


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", UserWarning)  # Columns that are set aside.
    tables = read(Path(sys.argv[1]))
    for part in (coverage, alarms, shift):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            part(tables)


if __name__ == "__main__":
    main()
