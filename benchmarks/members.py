"""NLL against the number of members, with the recipe of the `mnist-diversity` preset.

Usage: python benchmarks/members.py DATA_DIR CHECKPOINT_DIR

Ten members are trained once. Each figure is the mean over up to 50 subsets of them.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import dubito

MEMBERS, SUBSETS = 10, 50
RECIPE = {"net": "lenet5", "epochs": 40, "batch_size": 128, "lr": 1e-4, "patience": None}


def main(data_dir: str, checkpoint: str) -> None:
    X, y, X_test, y_test = dubito.load_dataset("mnist", data_dir)
    clf = dubito.Classifier(method=f"ensemble(members={MEMBERS})", checkpoint=checkpoint, **RECIPE)
    clf.fit(X, y)
    rotation = dubito.shifts.Rotation(fill=0.1307, interpolation="nearest")
    tests = {
        "clean": X_test,
        "60 degrees": rotation.apply(X_test, 60),
        "10 pixels": dubito.shifts.Translation().apply(X_test, 10),
    }
    rng, found = np.random.default_rng(0), {}
    for name, images in tests.items():
        logs = clf.predict_dist(images).member_log_probs[:, np.arange(len(y_test)), y_test]
        for count in range(1, MEMBERS + 1):
            subsets = rng.permutation(list(itertools.combinations(range(MEMBERS), count)))[:SUBSETS]
            found[count, name] = np.log(count) - logsumexp(logs[subsets], 1).mean()
    print(pd.Series(found).unstack().round(4))


if __name__ == "__main__":
    main(*sys.argv[1:])
