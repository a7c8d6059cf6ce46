"""Five members of a user's module: dubito beside a plain PyTorch loop and two other libraries.

    python benchmarks/speed.py [--peers PYTHON] [--rounds 5] [CASE ...]
    python benchmarks/speed.py --against SRC [--rounds 5] [CASE ...]

PYTHON is the interpreter of an environment that has torchensemble and torch-uncertainty. SRC is
the `src` folder of another version of dubito, which is then the only other contender.
Contenders take turns, each in a new process, and every ratio is the median over the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from cases import CASES, Case
from contenders import MEMBERS
from torch.utils.flop_counter import FlopCounterMode

PEERS = ["torchensemble", "torch-uncertainty"]
Round = dict[str, dict[str, float]]


def run(python: str, contender: str, case: str, source: str | None = None) -> dict[str, float]:
    script = Path(__file__).with_name("contenders.py")
    command, env = [python, script, contender, case], dict(os.environ)
    if source:
        env["PYTHONPATH"] = source
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{contender} failed on {case}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def peak_flops() -> float:
    """The best rate of a large float32 product, through either of torch's CPU libraries."""
    a = torch.randn(2048, 2048)
    products: list[Callable[[], object]] = [lambda: a @ a]
    if torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], ""))
    times = []
    for product in products * 10:
        start = time.perf_counter()
        product()
        times.append(time.perf_counter() - start)
    return 2 * len(a) ** 3 / min(times)


def training_flops(case: Case) -> float:
    """The multiplications and additions in the products and convolutions of a whole fit."""
    x, y = case.data(case.batch)
    with FlopCounterMode(display=False) as counter:
        case.loss(case.net()(x), y).backward()
    return counter.get_total_flops() * MEMBERS * case.epochs * case.rows / case.batch


def ratio(rounds: list[Round], above: str, below: str, what: str) -> float:
    return median(each[above][what] / each[below][what] for each in rounds)


def table(title: str, rows: dict[str, dict[str, str]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n{title}\n\n| Network | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells.values())} |")


def against(source: str, cases: list[str], count: int) -> None:
    sources, rows = {"this": None, "other": source}, {}
    for case in cases:
        rounds: list[Round] = []
        for number in range(count):
            order = list(sources)[:: -1 if number % 2 else 1]
            rounds.append(
                {name: run(sys.executable, "dubito", case, sources[name]) for name in order}
            )
        rows[case] = {}
        for what in ("fit", "predict", "peak"):
            each = sorted(times["this"][what] / times["other"][what] for times in rounds)
            rows[case][what] = f"{median(each):.2f} ({each[0]:.2f} to {each[-1]:.2f})"
    table("This version over the other: time, and peak memory. Median and range", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--peers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against")
    options = parser.parse_args()
    if options.against:
        against(options.against, options.cases, options.rounds)
        return
    pythons = dict.fromkeys(["plain", "dubito", "dubito-single"], sys.executable)
    pythons |= dict.fromkeys(PEERS if options.peers else [], options.peers)
    rivals = [name for name in pythons if name not in ("plain", "dubito-single")]
    peak = peak_flops()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {peak / 1e9:.0f} GFLOPS")
    fits, predictions, memory = {}, {}, {}
    for case in options.cases:
        rounds: list[Round] = []
        for number in range(options.rounds):
            order = list(pythons)[:: -1 if number % 2 else 1]
            rounds.append({name: run(pythons[name], name, case) for name in order})
            print(case, json.dumps(rounds[-1]), file=sys.stderr)
        speedups = sorted(each["plain"]["fit"] / each["dubito"]["fit"] for each in rounds)
        rate = training_flops(CASES[case]) / median(each["dubito"]["fit"] for each in rounds)
        fits[case] = {name: f"{ratio(rounds, 'plain', name, 'fit'):.2f}" for name in rivals} | {
            "dubito's range": f"{speedups[0]:.2f} to {speedups[-1]:.2f}",
            "five against one": f"{ratio(rounds, 'dubito', 'dubito-single', 'fit'):.1f}",
            "share of peak": f"{rate / peak:.0%}",
        }
        predictions[case] = {n: f"{ratio(rounds, 'plain', n, 'predict'):.2f}" for n in rivals}
        memory[case] = {
            name: f"{median(each[name]['peak'] for each in rounds):.0f}"
            for name in ["plain", *rivals]
        }
    table("Speed-up of the whole fit over the plain loop", fits)
    table("Speed-up of prediction over the plain loop", predictions)
    table("Peak memory of the process while fitting, MB", memory)


if __name__ == "__main__":
    main()
