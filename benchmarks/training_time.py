"""A method's whole `fit` against its baseline's, with the MNIST presets' recipe.

Usage: python benchmarks/training_time.py DATA_DIR [ROUNDS [BATCH]]

The contenders take turns. Times are the process's own, so run it with OMP_NUM_THREADS=1.
"""

import sys
import time
from statistics import median

import dubito

RECIPE = {"net": "lenet5", "epochs": 6, "lr": 3e-3, "patience": None}
BASELINES = {"snapshot": "single", "swag": "single", "shift-aware": "ensemble", "auto": "ensemble"}


def main(data_dir: str, rounds: str = "3", batch: str = "32") -> None:
    X, y, _, _ = dubito.load_dataset("mnist", data_dir)

    def seconds(method: str, rows: int = 5000) -> float:
        start = time.process_time()
        dubito.Classifier(method=method, batch_size=int(batch), **RECIPE).fit(X[:rows], y[:rows])
        return time.process_time() - start

    seconds("single", 500)
    order = ["snapshot", "single", "swag", "ensemble", "shift-aware", "auto"]
    times = [{method: seconds(method) for method in order} for _ in range(int(rounds))]
    for method, baseline in BASELINES.items():
        ratio = median(each[method] / each[baseline] for each in times)
        print(
            f"{method}: {ratio:.2f} times {baseline}'s {median(t[baseline] for t in times):.0f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
