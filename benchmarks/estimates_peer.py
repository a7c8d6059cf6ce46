"""NannyML's estimate of the accuracy, on the probabilities that `estimates.py` left.

Usage, where nannyml is installed: python benchmarks/estimates_peer.py OUT_DIR
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd


def main(out_dir: str) -> None:
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    import nannyml

    warnings.simplefilter("ignore")  # It wants more chunks than one.
    for file in sorted(Path(out_dir).glob("*.probabilities.csv")):
        rows = pd.read_csv(file).assign(said=lambda rows: (rows["p"] > 0.5).astype(int))
        shifts = {name: own.reset_index(drop=True) for name, own in rows.groupby("shift")}
        columns = {"y_pred_proba": "p", "y_pred": "said", "y_true": "y"}
        peer = nannyml.CBPE(
            ["accuracy"], problem_type="classification_binary", chunk_number=1, **columns
        )
        peer.fit(shifts.pop("reference"))
        offs = []
        for own in shifts.values():
            found = peer.estimate(own.drop(columns="y")).filter(period="analysis").to_df()
            offs.append(abs(found["accuracy", "value"].iloc[-1] - (own["said"] == own["y"]).mean()))
        print(nannyml.__version__, file.name, len(offs), 100 * np.mean(offs), 100 * np.max(offs))


if __name__ == "__main__":
    main(sys.argv[1])
