"""Backbones that need no download, with images and texts that they can tell apart."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.core.seeds import seeded

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
TOPICS = {
    "food": "bread soup rice beans apple".split(),
    "sport": "goal match team ball race".split(),
    "weather": "rain wind snow cloud frost".split(),
}
FILLERS = "the a we saw some more of that today".split()
STRANGE = "quark boson lepton gluon photon".split()


def write(root):
    """Two models with random weights, as `save_pretrained` writes them."""
    import transformers as tf

    folders = {"images": root / "images", "texts": root / "texts"}
    # It knows just the words above. Being stored, it is the same under every transformers.
    shutil.copytree(Path(__file__).parent / "stored" / "tiny-bert", folders["texts"])
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    with seeded(0):
        config = tf.Dinov2Config(**sizes, image_size=16, patch_size=8, initializer_range=0.2)
        tf.Dinov2Model(config).save_pretrained(folders["images"])
    processor = {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 20},
        "crop_size": {"height": 16, "width": 16},
    }
    (folders["images"] / "preprocessor_config.json").write_text(json.dumps(processor))
    return folders


def classifiers(backbones, root):
    """The same two with a random head for three classes."""
    import transformers as tf

    kinds = {
        "texts": tf.AutoModelForSequenceClassification,
        "images": tf.AutoModelForImageClassification,
    }
    for takes, kind in kinds.items():
        shutil.copytree(backbones[takes], root / takes)
        with seeded(0):
            model = kind.from_pretrained(
                backbones[takes], id2label=dict(enumerate(["low", "mid", "top"]))
            )
            model.classifier.weight.data.normal_()
        model.save_pretrained(root / takes)
    return {takes: root / takes for takes in kinds}


def pictures(rows, seed=0):
    """Noisy squares of colour, over 64 pixels and of several sizes, and their labels."""
    rng, y = np.random.default_rng(seed), np.resize(list(COLOURS), rows)
    blots = [COLOURS[name] + rng.normal(0, 30, (4, 4, 3)) for name in y]
    small = [Image.fromarray(blot.clip(0, 255).astype(np.uint8)) for blot in blots]
    return [each.resize((72 + row % 2 * 8, 72)) for row, each in enumerate(small)], y


def picture_files(folder, rows, seed=0):
    """The same, as paths in a folder for each class."""
    images, y = pictures(rows, seed)
    paths = [folder / name / f"{row:03}.png" for row, name in enumerate(y)]
    for image, path in zip(images, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    return paths, y


def sentences(rows, seed=0):
    """Each has three words of its topic among some others."""
    rng, y = np.random.default_rng(seed), np.resize(list(TOPICS), rows)
    words = [[*rng.choice(TOPICS[t], 3), *rng.choice(FILLERS, rng.integers(2, 5))] for t in y]
    return [" ".join(rng.permutation(each)) for each in words], y
