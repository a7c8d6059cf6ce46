"""Draw the README's figure: python benchmarks/readme_figure.py DIR/results.csv docs/rotation.png

DIR is the output of `dubito benchmark mnist-diversity`.
"""

import sys

import pandas as pd
from matplotlib.figure import Figure

from dubito.report.plot import style

SHOWN = {
    "single": "One network",
    "ensemble": "Ensemble",
    "pairwise-ce-annealed": "Diverse ensemble",
}


def main(results: str, image: str) -> None:
    frame = pd.read_csv(results).query("shift in ['none', 'rotation'] and level <= 90")
    means = frame.groupby(["method", "level"]).mean(numeric_only=True)
    figure = Figure(figsize=(8, 2.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    for place, (method, name) in enumerate(SHOWN.items()):
        if method not in means.index:
            continue
        left.plot(means.confidence[method], markersize=4, **style(place))
        right.plot(means.nll[method], label=name, markersize=4, **style(place))
    left.plot(means.accuracy["ensemble"], ":", color="#555555", label="The ensemble's accuracy")
    left.set(ylabel="Mean confidence", ylim=(0, 1.03))
    right.set(ylabel="Negative log likelihood")
    for axes in (left, right):
        axes.set(xlabel="Rotation of MNIST test digits (degrees)", xticks=range(0, 91, 15))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.savefig(image, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
