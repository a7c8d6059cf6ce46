"""Score the default method on real tables, beside other methods and other libraries.

Each result is added to a file as it comes, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from table_cases import CLASSIFIED, REAL, UCI, Split, splits

import dubito
from dubito.errors import ColumnWarning

PEERS = ["gradient-boosting", "ngboost", "logistic", "catboost", "lightgbm"]
TABLES = UCI + CLASSIFIED + REAL


def ours(method: str, split: Split) -> dict[str, Any]:
    """The test rows' log probabilities, points and 90% intervals or sets, and the CPU time."""
    X, y, X_test, y_test, groups, when, updated = split
    classes, start = y.dtype.kind == "i", time.process_time()
    model = (dubito.Classifier if classes else dubito.Regressor)(method=method, device="cpu")
    p = model.fit(X, y, groups=groups, time=when).predict_dist(X_test)
    found = {"log_probs": p.log_prob(y_test), "point": p.point}
    if classes:
        found["region"] = model.predict_set(X_test)
    elif updated:
        found["region"] = np.empty((len(y_test), 2))
        for rows in X_test.groupby(when).indices.values():
            found["region"][rows] = np.stack(model.predict_interval(X_test.iloc[rows]), 1)
            model.update(X_test.iloc[rows], y_test[rows])
    else:
        found["region"] = np.stack(model.predict_interval(X_test), 1)
    return found | {"seconds": time.process_time() - start, "promised": model.held_out_.get("rmse")}


def theirs(peer: str, python: str, split: Split) -> dict[str, Any]:
    """As `ours`, from a process in the peers' environment."""
    with tempfile.TemporaryDirectory() as folder:
        for part, inputs, targets in [("train", *split[:2]), ("test", *split[2:4])]:
            rows = pd.DataFrame(inputs).assign(target=targets)
            rows.to_csv(Path(folder, f"{part}.csv"), index=False)
        script = Path(__file__).with_name("table_peers.py")
        command = [python, "-W", "ignore", str(script), peer, folder, json.dumps(split[4:])]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {name: np.array(value) for name, value in json.loads(output.splitlines()[-1]).items()}


def scores(
    split: Split, log_probs: Any, point: Any, region: Any, seconds: Any, promised: Any = None
) -> dict[str, float]:
    X, _, X_test, y = split[:4]
    # Some tables repeat rows, and a model that memorises is flattered by those.
    seen = set(map(str, np.asarray(X).tolist()))
    new = [str(row) not in seen for row in np.asarray(X_test).tolist()]
    found = {"nll": -log_probs, "nll_new_rows": -log_probs[new], "cpu_seconds": seconds}
    if y.dtype.kind == "i":
        inside = region[np.arange(len(y)), y]
        found |= {"error": point != y, "coverage": inside, "width": region.sum(1)}
    else:
        error, (lower, upper) = np.sqrt(np.mean((point - y) ** 2)), region.T
        inside = (lower <= y) & (y <= upper)
        found |= {"error": error, "coverage": inside, "width": upper - lower}
        found |= {"below": y < lower, "above": y > upper, "least": lower.min(), "most": upper.max()}
        found["mean_ratio"] = point.mean() / y.mean()
        if promised is not None:
            found |= {"promised": promised, "promise_off_by": abs(promised / error - 1)}
        if split.time:
            months = X_test[split.time].dt.to_period("M").to_numpy()
            found["worst_month"] = pd.Series(inside).groupby(months).mean().min()
    return {name: float(np.mean(value)) for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds uci/ and tables/")
    parser.add_argument("--out", type=Path, default=Path("tables.jsonl"))
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--contenders", nargs="+", default=["auto"], help=f"methods, or {PEERS}")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--peers", default="python", help="a Python that has the peers")
    options = parser.parse_args()

    warnings.simplefilter("ignore", ColumnWarning)  # The other hospitals leave columns empty.
    options.out.touch()
    done = {tuple(r["key"]): r for r in map(json.loads, options.out.read_text().splitlines())}
    rows = []
    for table in options.tables:
        for number, split in enumerate(splits(table, options.data_dir)[: options.splits]):
            for name in options.contenders:
                key = (table, name, number)
                if name == "logistic" and table not in CLASSIFIED:
                    continue
                if key not in done:
                    found = (
                        theirs(name, options.peers, split) if name in PEERS else ours(name, split)
                    )
                    done[key] = {"key": key, **scores(split, **found)}
                    with options.out.open("a") as file:
                        print(json.dumps(done[key]), file=file)
                rows.append({**done[key], "table": table, "contender": name})
    groups = pd.DataFrame(rows).drop(columns="key").groupby(["table", "contender"], sort=False)
    summary = groups.mean()
    summary.insert(1, "standard_error", groups["nll"].sem())
    print(summary.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
