"""The default for tables beside CatBoost: how long it takes to fit and to answer.

    python benchmarks/pace.py --data-dir DATA --peers PYTHON [--against SRC] [TABLE ...]

PYTHON has catboost and pandas. SRC is the `src` folder of another version of dubito. Contenders
take turns, each in a new process with its default settings, and a figure is the median of the
rounds. Imports are left out of the times.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from waiting import seconds

LARGE = ["kin8nm", "power", "white_wine", "diamonds", "doctor_visits", "ramen", "bank", "adult"]
SMALL = ["boston", "concrete", "energy", "wine", "yacht", "insurance", "heart", "penguins"]
_TARGETS = {"diamonds": "price", "doctor_visits": "mdvis", "ramen": "stars", "bank": "y"}
_TARGETS["insurance"] = "charges"
_BATCH = 100_000
Figures = dict[str, float]


def read(name: str, data: Path) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The training rows, their targets, and other rows. Classes are text."""
    tables = data / "tables"
    if name in _TARGETS:
        X, other = (pd.read_csv(tables / name / f"{part}.csv") for part in ("train", "test"))
        return X.drop(columns=_TARGETS[name]), X[_TARGETS[name]], other.drop(columns=_TARGETS[name])
    if name == "adult":
        rows = pd.read_csv(tables / "adult/adult.data", header=None, skipinitialspace=True)
    elif name == "heart":
        home = tables / "heart_disease/processed.cleveland.data"
        rows = pd.read_csv(home, header=None, na_values="?")
        rows[13] = np.where(rows[13] > 0, "ill", "well")
    elif name == "penguins":
        rows = pd.read_csv(tables / "penguins/penguins.csv").iloc[:, ::-1]
    elif name == "white_wine":
        rows = pd.read_csv(tables / "wine_quality/winequality-white.csv", sep=";")
    else:
        rows = pd.DataFrame(np.loadtxt(data / "uci" / f"{name}.txt"))
    rows, cut = rows.sample(frac=1, random_state=0).add_prefix("c"), len(rows) * 9 // 10
    return rows.iloc[:cut, :-1], rows.iloc[:cut, -1], rows.iloc[cut:, :-1]


def answering(prepared: Callable[[pd.DataFrame], Callable[[], Any]], rows: pd.DataFrame) -> Figures:
    """`prepared` gives the call that answers some rows."""
    # Ramen's names go through a backbone, which takes far longer than any table's model.
    count = _BATCH // 100 if "variety" in rows else _BATCH
    many = rows.sample(count, replace=True, random_state=0)
    return {
        "rows a second": count / seconds(prepared(many), 3),
        "one row, ms": 1000 * seconds(prepared(rows[:1]), 200),
    }


def catboost(X: pd.DataFrame, y: pd.Series, other: pd.DataFrame) -> Figures:
    from catboost import CatBoostClassifier, CatBoostRegressor

    texts = list(X.select_dtypes(exclude="number"))
    X, other = (rows.fillna(dict.fromkeys(texts, "")) for rows in (X, other))
    options = {"verbose": False, "allow_writing_files": False, "cat_features": texts}
    options["thread_count"] = int(os.environ.get("OMP_NUM_THREADS", -1))
    if y.dtype.kind in "if":
        model = CatBoostRegressor(loss_function="RMSEWithUncertainty", **options)
        predict = model.predict
    else:
        model = CatBoostClassifier(**options)
        predict = model.predict_proba
    found = {"fit, s": seconds(lambda: model.fit(X, y))}
    threads = options["thread_count"]
    return found | answering(lambda rows: partial(predict, rows, thread_count=threads), other)


def ours(X: pd.DataFrame, y: pd.Series, other: pd.DataFrame, exported: bool) -> Figures:
    import dubito

    kind = dubito.Regressor if y.dtype.kind in "if" else dubito.Classifier
    kind(epochs=1, device="cpu").fit(X[:100], y[:100])
    model = kind(device="cpu")
    found = {"fit, s": seconds(lambda: model.fit(X, y))}
    predict = model.predict_interval if kind is dubito.Regressor else model.predict_set
    found |= answering(lambda rows: partial(predict, rows), other)
    model.save("model")
    found["file, MB"] = Path("model").stat().st_size / 1e6
    if exported and not model.dubito_model_.inputs.backbones:
        dubito.export(model, "model.onnx")
        served = answering(partial(_served, "model.onnx"), other)
        found |= {f"ONNX {name}": value for name, value in served.items()}
    return found


def _served(path: str, rows: pd.DataFrame) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(path, options)
    about = json.loads(session.get_modelmeta().custom_metadata_map["dubito"])["columns"]
    feeds = {}
    for each in session.get_inputs():
        cells = rows[about[each.name]]
        if each.name == "booleans":
            cells = cells.isin(["yes", True])
        is_text = each.type == "tensor(string)"
        feeds[each.name] = (
            cells.fillna("").astype(str).to_numpy(object) if is_text else cells.to_numpy(float)
        )
    return partial(session.run, None, feeds)


def measured(table: str, contender: str, options: Any) -> Figures:
    python = options.peers if contender == "catboost" else sys.executable
    source = {"PYTHONPATH": options.against} if contender == "other" else {}
    command = [python, __file__, table, "--data-dir", options.data_dir, "--call", contender]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, env=os.environ | source, cwd=folder, check=True
        )
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=LARGE + SMALL)
    parser.add_argument("--data-dir", type=os.path.abspath, required=True, help="holds tables/")
    parser.add_argument("--peers", type=os.path.abspath, default=sys.executable)
    parser.add_argument("--against", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        warnings.simplefilter("ignore")
        rows = read(options.tables[0], Path(options.data_dir))
        peer = options.call == "catboost"
        print(json.dumps(catboost(*rows) if peer else ours(*rows, options.call == "dubito")))
        return
    contenders, each = ["catboost", *["other"] * bool(options.against), "dubito"], {}
    for table in options.tables:
        rounds = [
            pd.DataFrame({name: measured(table, name, options) for name in contenders})
            for _ in range(options.rounds)
        ]
        each[table] = pd.concat(rounds).groupby(level=0, sort=False).median()
        print(f"\n{table}\n{each[table].round(3).to_string(na_rep='')}", flush=True)
    for name in contenders[:-1]:
        ratios = pd.DataFrame({t: own["dubito"] / own[name] for t, own in each.items()}).T
        ratios.loc["median of the large"] = ratios[ratios.index.isin(LARGE)].median()
        print(f"\ndubito over {name}\n{ratios.dropna(axis=1, how='all').round(2).to_string()}")


if __name__ == "__main__":
    main()
