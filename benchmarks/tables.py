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
from table_cases import CLASSIFIED, UCI, splits

import dubito
from dubito.errors import ColumnWarning

PEERS = ["gradient-boosting", "ngboost", "logistic"]


def ours(method: str, X: Any, y: Any, X_test: Any, y_test: Any) -> list[Any]:
    """The test rows' log probabilities, points and 90% intervals or sets, and the CPU time."""
    classes, start = y.dtype.kind == "i", time.process_time()
    model = (dubito.Classifier if classes else dubito.Regressor)(method=method, device="cpu")
    p = model.fit(X, y).predict_dist(X_test)
    region = model.predict_set(X_test) if classes else np.stack(model.predict_interval(X_test), 1)
    return [p.log_prob(y_test), p.point, region, time.process_time() - start]


def theirs(peer: str, python: str, X: Any, y: Any, X_test: Any, y_test: Any) -> list[Any]:
    """As `ours`, from a process in the peers' environment."""
    with tempfile.TemporaryDirectory() as folder:
        for part, inputs, targets in [("train", X, y), ("test", X_test, y_test)]:
            pd.DataFrame(inputs).assign(y=targets).to_csv(Path(folder, f"{part}.csv"), index=False)
        command = [python, str(Path(__file__).with_name("table_peers.py")), peer, folder]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [*map(np.array, json.loads(output.splitlines()[-1]))]


def scores(split: tuple[Any, ...], log_probs: Any, point: Any, region: Any, seconds: Any) -> dict:
    X, _, X_test, y = split
    if y.dtype.kind == "i":
        error, inside, width = np.mean(point != y), region[np.arange(len(y)), y], region.sum(1)
    else:
        error, (lower, upper) = np.sqrt(np.mean((point - y) ** 2)), region.T
        inside, width = (lower <= y) & (y <= upper), upper - lower
    # Some tables repeat rows, and a model that memorises is flattered by those.
    seen = set(map(str, np.asarray(X).tolist()))
    new = [str(row) not in seen for row in np.asarray(X_test).tolist()]
    found = {"nll": -log_probs, "nll_new_rows": -log_probs[new], "error": error}
    found |= {"coverage": inside, "width": width, "cpu_seconds": seconds}
    return {name: float(np.mean(value)) for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds uci/ and tables/")
    parser.add_argument("--out", type=Path, default=Path("tables.jsonl"))
    parser.add_argument("--tables", nargs="+", default=UCI + CLASSIFIED, choices=UCI + CLASSIFIED)
    parser.add_argument("--contenders", nargs="+", default=["auto"], help=f"methods, or {PEERS}")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--peers", default="python", help="a Python with ngboost and mapie")
    options = parser.parse_args()

    warnings.simplefilter("ignore", ColumnWarning)  # The other hospitals leave columns empty.
    options.out.touch()
    done = {tuple(r["key"]): r for r in map(json.loads, options.out.read_text().splitlines())}
    rows = []
    for table in options.tables:
        for number, split in enumerate(splits(table, options.data_dir)[: options.splits]):
            for name in options.contenders:
                key = (table, name, number)
                if name == "logistic" and table in UCI:
                    continue
                if key not in done:
                    found = (
                        theirs(name, options.peers, *split) if name in PEERS else ours(name, *split)
                    )
                    done[key] = {"key": key, **scores(split, *found)}
                    with options.out.open("a") as file:
                        print(json.dumps(done[key]), file=file)
                rows.append({**done[key], "table": table, "contender": name})
    groups = pd.DataFrame(rows).drop(columns="key").groupby(["table", "contender"], sort=False)
    summary = groups.mean()
    summary.insert(1, "standard_error", groups["nll"].sem())
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
