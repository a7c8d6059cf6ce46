"""The default for photographs, which reads them through a backbone, under the sealed alterations.

python benchmarks/altered_photos.py --data-dir DATA
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from alterations import SEALED, altered
from PIL import Image, ImageOps

import dubito

TRAIN, TEST = 500, 150
# The alterations are sized in pixels, for small images.
SIDE = 96


def main(data: Path) -> None:
    files = np.random.default_rng(0).permutation(sorted(data.glob("photos/caltech/*/*")))
    y = np.array([file.parent.name for file in files[: TRAIN + TEST]])
    each = (ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE)) for file in files[: len(y)])
    X = np.stack([*map(np.asarray, each)]).transpose(0, 3, 1, 2)

    def as_photographs(pixels: np.ndarray) -> list[Image.Image]:
        return [*map(Image.fromarray, pixels.transpose(0, 2, 3, 1))]

    model = dubito.Classifier().fit(as_photographs(X[:TRAIN]), y[:TRAIN])
    print("| | Accuracy | Confidence | Flagged |")
    for name in ["clean", *SEALED]:
        new = X[TRAIN:] if name == "clean" else altered(name, X[TRAIN:])
        table = model.predict_table(as_photographs(new))
        shares = table["prediction"] == y[TRAIN:], table["confidence"], table["unfamiliar"]
        print(f"| {name} | {' | '.join(f'{each.mean():.0%}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data-dir", type=Path, required=True)
    warnings.simplefilter("ignore")  # That the rows have shifted.
    main(flags.parse_args().data_dir)
