"""Whether 90% means 90% with no flag.

Usage: python benchmarks/honesty.py DATA_DIR [PART ...]

The parts are made_up, new, unseen, random, blanks, copies and estimates. Unseen needs statsmodels
and plotly.

To compare with another checkout, run it again with that one's src in PYTHONPATH.
"""

import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from panels import made_up as simulations
from panels import packaged, shared
from sklearn.model_selection import train_test_split
from table_cases import Split, splits

import dubito

SEEDS = 4


def fitted(name: str, split: Split) -> tuple[Any, float]:
    """The default model, and the seconds that it took."""
    classes = "classes" in name or name in ("bank", "adult", "heart")
    model, start = dubito.Classifier() if classes else dubito.Regressor(), time.perf_counter()
    return model.fit(split.X, split.y), time.perf_counter() - start


def scores(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    found = {"nll": dubito.metrics.nll(model.predict_dist(X), y)}
    if isinstance(model, dubito.Classifier):
        sets = model.predict_set(X)
        held = sets[np.arange(len(y)), model.classes_.searchsorted(y)]
        return {"covered": held.mean(), "size": sets.sum(1).mean()} | found
    lower, upper = model.predict_interval(X)
    below, above = np.mean(y < lower), np.mean(y > upper)
    rmse = np.mean((model.predict(X) - y) ** 2) ** 0.5
    tails = {"below": below, "above": above, "rmse": rmse}
    return {"covered": 1 - below - above, "size": np.mean(upper - lower)} | found | tails


def tried(name: str, split: Split) -> dict[str, float]:
    model, seconds = fitted(name, split)
    return scores(model, split.X_test, split.y_test) | {"seconds": seconds}


def show(name: str, found: dict[str, float]) -> None:
    print(f"{name:28}", *(f"{key} {value:<8.4g}" for key, value in found.items()), flush=True)


def at_random(split: Split) -> Split:
    X, X_test, y, y_test = train_test_split(split.X, split.y, random_state=0)
    return Split(X, y, X_test, y_test)


def bank(folder: Path) -> Split:
    parts = (pd.read_csv(folder / "tables/bank" / f"{part}.csv") for part in ("train", "test"))
    return Split(*(each for rows in parts for each in (rows.drop(columns="y"), rows["y"].values)))


def made_up(folder: Path) -> None:
    each = [simulations(seed) for seed in range(SEEDS)]
    for name in each[0]:
        found = pd.DataFrame([tried(name, cases[name]) for cases in each])
        show(name, {"least": found["covered"].min()} | dict(found.mean()))


def new(folder: Path) -> None:
    for name, split in shared(folder).items():
        show(name, tried(name, split))


def unseen(folder: Path) -> None:
    for name, split in packaged().items():
        show(name, tried(name, split))


def random(folder: Path) -> None:
    cases = {name: at_random(split) for name, split in shared(folder).items()}
    plain = "diamonds insurance doctor_visits ramen concrete energy power wine heart".split()
    cases |= {name: splits(name, folder)[0] for name in plain} | {"bank": bank(folder)}
    for name, split in cases.items():
        show(name, tried(name, split))


def blanks(folder: Path) -> None:
    cases = {name: splits(name, folder)[0] for name in ("insurance", "diamonds")}
    cases |= {"bikes": at_random(splits("bikes", folder)[0]), "bank": bank(folder)}
    for name, split in cases.items():
        model, _ = fitted(name, split)
        columns = [column for column, read in model.columns_.items() if "set aside" not in read]
        rng = np.random.default_rng(0)
        patterns = {column: split.X_test.assign(**{column: None}) for column in columns}
        for share in (0.2, 0.6, 1):
            patterns[f"{share:.0%}"] = split.X_test.mask(rng.random(split.X_test.shape) < share)
        for pattern, X in patterns.items():
            show(f"{name}, {pattern}", scores(model, X, split.y_test))


def copies(folder: Path) -> None:
    cases = {name: splits(name, folder)[0] for name in ("diamonds", "insurance", "doctor_visits")}
    for name, split in (cases | {"bank": bank(folder)}).items():
        X = pd.concat([split.X] * 3, ignore_index=True).rename_axis("id").reset_index()
        thrice = Split(X, np.tile(split.y, 3), split.X_test.assign(id=-1), split.y_test)
        show(name, tried(name, thrice))


def estimates(folder: Path) -> None:
    dates = {"store_sales": "Date", "seattle_weather": "date", "stocks": "date", "bikes": "dteday"}
    cases = shared(folder)
    for name, column in dates.items():
        model, split = fitted(name, cases[name])[0], cases[name]
        found = dubito.monitor(model, split.X_test, split.y_test, time=column, period="month")
        months = found.to_frame()
        held = months["actual"].between(months["lower"], months["upper"])
        ratio = (months["upper"] / months["estimate"]).median()
        show(name, {"months": len(held), "held": held.sum(), "upper / estimate": ratio})


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", UserWarning)  # Columns that are set aside or blank.
    for part in (made_up, new, unseen, random, blanks, copies, estimates):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            print(f"\n{part.__name__}")
            part(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
