"""How long people wait: for awkward tables, the command line and the demo.

    python benchmarks/waiting.py --data-dir DATA --against SRC [PART ...]

SRC is the `src` folder of another version of dubito. Contenders
take turns, each in a new process, and every figure is the median over the rounds.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

PARTS = ["classes", "wide", "memory", "start", "demo"]
Figures = dict[str, float]


def seconds(work: Callable[[], Any], times: int = 1) -> float:
    found = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        found.append(time.perf_counter() - start)
    return median(found)


def with_one_row(data: str) -> Figures:
    """Leaves a model and a row for it in the folder."""
    import dubito

    X = pd.read_csv(f"{data}/tables/diamonds/train.csv")
    dubito.Regressor(device="cpu").fit(X.drop(columns="price"), X["price"]).save("model")
    X[:1].drop(columns="price").to_csv("one.csv", index=False)
    return {}


def classes(data: str) -> Figures:
    import dubito

    rng = np.random.default_rng(0)
    y = rng.integers(100, size=15_000)
    X = rng.normal(size=(100, 20))[y] + rng.normal(size=(len(y), 20))
    model = dubito.Classifier(device="cpu").fit(X[:12_500], y[:12_500])
    found = {"NLL": -model.predict_dist(X[12_500:]).log_prob(y[12_500:]).mean()}
    model.save("model")
    found["forest's share"] = model.details_["shares"].get("forest", 0)
    return found | {"file, MB": Path("model").stat().st_size / 1e6}


def wide(data: str) -> Figures:
    import dubito

    def fit(kind: Any, columns: int) -> float:
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, columns)))
        y = X[0] + X[1] + X[2] ** 2
        y = y > 1 if kind is dubito.Classifier else y
        return seconds(lambda: kind(device="cpu").fit(X, y))

    found = {}
    for kind in (dubito.Classifier, dubito.Regressor):
        _, few, many = (fit(kind, columns) for columns in (5, 500, 5000))
        found |= {f"{kind.__name__}, 500": few, f"{kind.__name__}, 5,000": many}
    return found


def memory(data: str, members: str) -> Figures:
    import dubito

    X = np.random.default_rng(0).normal(size=(200_000, 30))
    model = dubito.Regressor(method=f"ensemble(members={members})", epochs=1, device="cpu")
    model.fit(X[:500], X[:500, 0]).predict_interval(X[:10])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model.predict_interval(X)
    return {"growth of the peak, MB": (resource.getrusage(0).ru_maxrss - before) / 1024}


def run(command: list[Any], folder: str, source: str | None = None, ok: int = 0) -> str:
    env = os.environ | ({"PYTHONPATH": source} if source else {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=folder)
    if done.returncode != ok:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def contenders(part: str, options: Any, folder: str) -> dict[str, Callable[[], Figures]]:
    def inside(*call: str) -> Any:
        command = [sys.executable, __file__, "--data-dir", options.data_dir, "--call", *call]
        return lambda: json.loads(run(command, folder).splitlines()[-1])

    def timed(*words: str, **how: Any) -> Any:
        def once() -> Figures:
            with tempfile.TemporaryDirectory() as out:
                command = [sys.executable, *(word.replace("OUT", out) for word in words)]
                return {"seconds": seconds(lambda: run(command, folder, **how))}

        return once

    if part == "memory":
        return {f"{count} members": inside(part, count) for count in ("5", "50", "200")}
    if part == "start":
        inside("with_one_row")()
        return {
            "import torch": timed("-c", "import torch"),
            "predict": timed("-m", "dubito", "predict", "model", "one.csv", "-o", "OUT/p.csv"),
            "missing file": timed("-m", "dubito", "fit", "no.csv", "--target", "y", ok=2),
        }
    if part == "demo":
        demo = ["-m", "dubito", "demo", "--out", "OUT"]
        return {"other": timed(*demo, source=options.against), "dubito": timed(*demo)}
    return {"dubito": inside(part)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--data-dir", type=os.path.abspath, required=True, help="holds tables/")
    parser.add_argument("--against", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        warnings.simplefilter("ignore")
        name, *more = options.call
        work: Any = {each.__name__: each for each in (with_one_row, classes, wide, memory)}[name]
        print(json.dumps(work(options.data_dir, *more)))
        return
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            each = contenders(part, options, folder)
            rounds = [
                pd.DataFrame({name: measure() for name, measure in each.items()})
                for _ in range(options.rounds)
            ]
        last = list(each)[1 if part == "start" else -1]
        ratios = [table.rdiv(table[last], axis=0).drop(columns=last) for table in rounds]
        for title, tables in ((part, rounds), (f"{last}, over each of the others", ratios)):
            if not (table := pd.concat(tables).groupby(level=0, sort=False).median()).empty:
                print(f"\n{title}\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
