"""Time a fit and a prediction beside a plain pass of the backbone, or find a fit's memory."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from backbones import intents, photos
from PIL import Image

import dubito
from dubito.model.backbone_choice import DEFAULTS
from dubito.nets.backbones.files import locate


def plain_pass(takes: str) -> Callable[[Any], None]:
    """As one would write it with transformers. Texts go in order of length, which is quicker."""
    name = DEFAULTS[takes]
    model = transformers.AutoModel.from_pretrained(name)
    kind = transformers.AutoTokenizer if takes == "texts" else transformers.AutoImageProcessor
    prepare = kind.from_pretrained(name)

    @torch.no_grad()
    def run(X: Any) -> None:
        if takes == "texts":
            for texts in np.array_split(sorted(X, key=len), len(X) // 64):
                model(**prepare(texts.tolist(), padding=True, return_tensors="pt"))
        for files in np.array_split(X, len(X) // 8) if takes == "images" else ():
            model(**prepare([Image.open(file) for file in files], return_tensors="pt"))

    return run


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def times(data: Path, kinds: list[str], count: int) -> None:
    for takes in kinds:
        cases = {"images": photos, "texts": intents}[takes]
        (X, y), model = next(cases(data, 1)).train, dubito.Classifier(device="cpu")
        run = plain_pass(takes)
        # In turn, so that a busy moment falls on all three alike.
        rounds = [
            (seconds(run, X), seconds(model.fit, X, y), seconds(model.predict_dist, X))
            for _ in range(count)
        ]
        one, fit, predict = np.median(rounds, 0)
        print(
            f"{len(X):,} {takes}: a pass takes {one:.1f} s, a fit {fit:.1f} s and a prediction "
            f"{predict / one:.2f} passes. Each round: {np.round(rounds, 1).tolist()}"
        )


def memory(data: Path, rows: int, whole: bool) -> None:
    """`dubito fit` on a folder of unlike crops of the photographs, in a process of its own."""
    files = sorted(data.resolve().glob("photos/*/*/*"))
    with tempfile.TemporaryDirectory() as name:
        folder, backbone = Path(name), DEFAULTS["images"]
        for row in range(rows):
            file, (left, top) = files[row % len(files)], divmod(row // len(files), 7)
            (place := folder / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
            with Image.open(file) as image:
                crop = image.crop((4 * left, 4 * top, image.width, image.height))
            crop.save(place / f"{row}.jpg", quality=50)
        if not whole:
            backbone = str(shutil.copytree(locate(backbone)[0], folder / "backbone"))
            change(
                folder / "backbone" / "config.json",
                num_hidden_layers=1,
                out_features=None,
                out_indices=None,
            )
            sizes = {"size": {"shortest_edge": 64}, "crop_size": {"height": 56, "width": 56}}
            change(folder / "backbone" / "preprocessor_config.json", **sizes)
        command = ["fit", str(folder / "photos"), "--backbone", backbone, "-o", str(folder / "m")]
        subprocess.run([sys.executable, "-m", "dubito", *command], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # As Linux counts.
    print(f"{rows:,} images: at most {peak / 1e9:.2f} GB.")


def change(file: Path, **settings: Any) -> None:
    file.chmod(0o644)
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds photos/ and text/")
    parser.add_argument("--kinds", nargs="+", choices=DEFAULTS, default=list(DEFAULTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", type=int, metavar="IMAGES")
    parser.add_argument(
        "--whole",
        action="store_true",
        help="with --memory, run the whole backbone, and not just its first layer at 56 pixels",
    )
    given = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        if given.memory:
            memory(given.data_dir, given.memory, given.whole)
        else:
            times(given.data_dir, given.kinds, given.rounds)


if __name__ == "__main__":
    main()
