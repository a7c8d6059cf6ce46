"""Made-up images with masks, and sentences with tags, whose truth is known."""

import numpy as np
from PIL import Image
from tiny_backbones import FILLERS, TOPICS

SHADES = np.array([(40, 40, 200), (40, 200, 40), (200, 40, 40)])


def scene(rng, height, width, noise):
    """Class 1 lies below a horizon, and a small square of class 2 somewhere."""
    mask = np.zeros((height, width), np.uint8)
    mask[rng.integers(height // 3, 2 * height // 3) :] = 1
    top, left, side = rng.integers(height * 3 // 4), rng.integers(width * 3 // 4), height // 4
    mask[top : top + side, left : left + side] = 2
    pixels = SHADES[mask] + rng.normal(0, noise, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8), mask


def scenes(rows, seed=0, size=(12, 16), noise=90):
    """As arrays. Each mask's first row is ignored."""
    rng = np.random.default_rng(seed)
    pixels, masks = map(
        np.stack, zip(*(scene(rng, *size, noise) for _ in range(rows)), strict=True)
    )
    masks[:, 0] = 255
    return pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255, masks


def scene_files(folder, rows, seed=0):
    """Of two sizes, in `images` and `masks`. It gives their paths."""
    rng, paths = np.random.default_rng(seed), {"images": [], "masks": []}
    for row in range(rows):
        for name, array in zip(paths, scene(rng, 72, 80 + row % 2 * 16, 20), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            paths[name].append(folder / name / f"{row:03}.png")
            Image.fromarray(array).save(paths[name][-1])
    return paths["images"], paths["masks"]


def tagged(rows, seed=0):
    """A word's tag is its topic, but one in ten is tagged O."""
    rng, sentences, tags = np.random.default_rng(seed), [], []
    known = {word: f"B-{topic}" for topic in ("food", "sport") for word in TOPICS[topic]}
    for _ in range(rows):
        words = [*rng.choice(list(known), 2), *rng.choice(FILLERS, rng.integers(2, 7))]
        sentences.append([*map(str, rng.permutation(words))])
        tags.append([known.get(w, "O") if rng.random() < 0.9 else "O" for w in sentences[-1]])
    return sentences, tags


def conll(sentences, tags):
    lines = (
        "".join(f"{w}\t{t}\n" for w, t in zip(*pair, strict=True))
        for pair in zip(sentences, tags, strict=True)
    )
    return "\n".join(lines)
