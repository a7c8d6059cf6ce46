"""An answer for each pixel and each word: the defaults, a wrapped tagger, and memory.

    python benchmarks/dense.py --data-dir DATA [camvid] [dusk] [words] [wrapped] [memory]

DATA has camvid/{train,test}/{images,masks} and text/wnut17/{train,dev,test}.conll.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import dubito
from dubito.data.embedding import remembering_features
from dubito.data.files.conll import read_conll
from dubito.data.files.options import Options

DUSK, DEALS = "0001TP", 5
TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}


def frames(data: Path, *parts: str) -> tuple[np.ndarray, np.ndarray]:
    folders = [data / "camvid" / part for part in parts]
    images, masks = (
        np.array([file for folder in folders for file in sorted((folder / name).iterdir())])
        for name in ("images", "masks")
    )
    return images, masks


def are_dusk(images: np.ndarray) -> np.ndarray:
    return np.array([image.name.startswith(DUSK) for image in images])


def show_images(name: str, model: dubito.Classifier, images: np.ndarray, masks: np.ndarray) -> None:
    scores = dubito.evaluate(model, images, masks).to_frame().iloc[0]
    truth, sets = np.stack([*map(Image.open, masks)]), model.predict_set(images)
    covered = [sets[truth == label, place].mean() for place, label in enumerate(model.classes_)]
    estimate = model.estimate(images).loc["accuracy"]
    print(
        f"{name}: {len(images)} images, mIoU {scores['miou']:.3f}, NLL {scores['nll']:.3f}, AUROC "
        f"{scores['auroc_wrong']:.3f}, least coverage {min(covered):.3f}, set size "
        f"{sets.sum(-1).mean():.2f}, flagged {model.unfamiliar(images).mean():.3f}, accuracy "
        f"{scores['accuracy']:.3f} in {estimate['lower']:.3f} to {estimate['upper']:.3f}"
    )


def camvid(data: Path) -> None:
    model = dubito.Classifier().fit(*frames(data, "train"))
    show_images("test", model, *frames(data, "test"))


def dusk(data: Path) -> None:
    (images, masks), (new, truth) = frames(data, "train"), frames(data, "test")
    model = dubito.Classifier().fit(images[~are_dusk(images)], masks[~are_dusk(images)])
    show_images("by day", model, new[~are_dusk(new)], truth[~are_dusk(new)])
    by_day = np.stack([*map(Image.open, new[~are_dusk(new)][::3])]).transpose(0, 3, 1, 2)
    for name in ("fog", "brightness", "contrast", "gaussian_noise", "defocus_blur"):
        altered = dubito.shifts.Corruption(name).apply(by_day, 3)
        print(f"by day with {name}: flagged {model.unfamiliar(altered).mean():.3f}")
    every, truth = frames(data, "train", "test")
    show_images("at dusk", model, every[are_dusk(every)], truth[are_dusk(every)])


def sentences(data: Path, part: str) -> list[tuple[list[str], list[str]]]:
    found = read_conll(str(data / "text" / "wnut17" / f"{part}.conll"), Options(), True)
    return list(zip(found.words, found.tags, strict=True))


def apart(pairs: list) -> tuple[list, list]:
    return [words for words, _ in pairs], [tags for _, tags in pairs]


def dealt(pairs: list, seed: int, share: float) -> tuple[list, list]:
    shuffled = [pairs[row] for row in np.random.default_rng(seed).permutation(len(pairs))]
    return shuffled[: int(share * len(pairs))], shuffled[int(share * len(pairs)) :]


def word_scores(model: dubito.Classifier, pairs: list) -> list[float]:
    """Coverage of entities' words, of all words, and of entities' by plain sets; the sets' size."""
    words, tags = apart(pairs)
    is_true = np.concatenate(tags)[:, None] == model.classes_
    in_entity = np.concatenate(tags) != "O"
    sets, plain = (np.concatenate(model.predict_set(words, by_class=b)) for b in (None, False))
    covered = sets[is_true]
    return [
        covered[in_entity].mean(),
        covered.mean(),
        plain[is_true][in_entity].mean(),
        sets.sum(1).mean(),
    ]


def show_words(name: str, scores: list[list[float]]) -> None:
    entities, every, plain, size = np.mean(scores, 0)
    print(
        f"{name}: entities' words {entities:.3f} (least {min(own[0] for own in scores):.3f}), all "
        f"words {every:.3f}, entities' by plain sets {plain:.3f}, set size {size:.2f}"
    )


def words(data: Path) -> None:
    alike, other = [], []
    for seed in range(DEALS):
        train, test = dealt(sentences(data, "train"), seed, 0.75)
        model = dubito.Classifier(random_state=seed).fit(*apart(train))
        alike.append(word_scores(model, test))
        other.append(word_scores(model, sentences(data, "test")))
    show_words("fitted, on the rest of train.conll", alike)
    show_words("fitted, on test.conll", other)


def wrapped(data: Path) -> None:
    def mapped(tag: str) -> str:
        return tag if tag == "O" else tag[:2] + TYPES.get(tag[2:], "MISC")

    pairs = [(words, [*map(mapped, tags)]) for words, tags in sentences(data, "test")]
    model, scores = dubito.wrap("dslim/bert-base-NER"), []
    for seed in range(DEALS):
        labelled, test = dealt(pairs, seed, 0.5)
        scores.append(word_scores(model.calibrate(*apart(labelled)), test))
    show_words("wrapped, on the other half of test.conll", scores)


def memory(data: Path) -> None:
    """`dubito predict` on 100 images of 512×512, with five members and 20 classes."""
    rng = np.random.default_rng(0)
    masks = rng.integers(20, size=(100, 8, 8), dtype=np.uint8).repeat(64, 1).repeat(64, 2)
    pixels = rng.integers(256, size=(20, 3), dtype=np.uint8)[masks]
    models = {
        "five U-Nets at full size": dubito.Classifier("unet", "ensemble", epochs=1, batch_size=2),
        "the default heads": dubito.Classifier(backbone="facebook/dinov2-small", epochs=1),
    }
    with tempfile.TemporaryDirectory() as name:
        (images := (folder := Path(name)) / "images").mkdir()
        for row, image in enumerate(pixels):
            Image.fromarray(image).save(images / f"{row}.png")
        for label, model in models.items():
            model.fit(pixels[:24].transpose(0, 3, 1, 2), masks[:24]).save(folder / "model")
            command = [sys.executable, "-m", "dubito", "predict", folder / "model", images]
            start = time.perf_counter()
            # A forked child would begin with this process's peak.
            helper = [sys.executable, "-c", _PEAK, *command, "-o", folder / "out"]
            peak = subprocess.run(helper, capture_output=True, check=True, text=True).stdout
            files = len([*(folder / "out" / "masks").iterdir()])
            seconds = time.perf_counter() - start
            print(f"{label}: {int(peak) / 2**20:.2f} GB, {seconds:.0f} s, {files} masks")


_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
PARTS = {part.__name__: part for part in (camvid, dusk, words, wrapped, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--data-dir", type=Path, required=True)
    given = parser.parse_args()
    with remembering_features(), warnings.catch_warnings(action="ignore"):
        for name in given.parts:
            PARTS[name](given.data_dir)
