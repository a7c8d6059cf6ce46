"""What cameras and pipelines do to images, beyond the usual corruptions.

Each takes (rows, height, width, 3) in [0, 1] and a generator. The default for images was designed
on those in `OPEN`. Those in `SEALED` only judge it: a design that looks at them needs new ones.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

Alteration = Callable[[np.ndarray, np.random.Generator], np.ndarray]
ALL: dict[str, Alteration] = {}
LUMA = np.array([0.299, 0.587, 0.114])


def alteration(function: Alteration) -> Alteration:
    ALL[function.__name__.replace("_", " ")] = function
    return function


def altered(name: str, images: np.ndarray, seed: int = 0) -> np.ndarray:
    """From (rows, 3, height, width) to the same, in 256 levels as a file would have them."""
    scale = 255 if images.dtype == np.uint8 else 1
    changed = ALL[name](images.transpose(0, 2, 3, 1) / scale, np.random.default_rng(seed))
    levels = (255 * changed.clip(0, 1)).round().transpose(0, 3, 1, 2)
    return np.ascontiguousarray(levels * scale / 255, images.dtype)


def _in_pillow(x: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    each = (change(Image.fromarray((255 * one).round().astype(np.uint8))) for one in x)
    return np.stack([np.asarray(one.convert("RGB")) for one in each]) / 255


def _places(x: np.ndarray) -> np.ndarray:
    """(2, height, width), from -1 to 1."""
    return np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in x.shape[1:3]), indexing="ij"))


def _sampled(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
    pixels = (places + 1) / 2 * (np.array(plane.shape)[:, None, None] - 1)
    return ndimage.map_coordinates(plane, pixels, order=1, mode="nearest")


def _warped(x: np.ndarray, each_channel: list[np.ndarray]) -> np.ndarray:
    planes = [[_sampled(one[..., c], at) for c, at in enumerate(each_channel)] for one in x]
    return np.moveaxis(np.array(planes), 1, 3)


@alteration
def swapped_channels(x, rng):
    return x[..., ::-1]


@alteration
def tungsten_light(x, rng):
    return x * [1.25, 0.95, 0.5]


@alteration
def night_vision(x, rng):
    return (x @ LUMA)[..., None] * [0.3, 1.1, 0.3]


@alteration
def negative(x, rng):
    return 1 - x


@alteration
def four_levels(x, rng):
    return (3 * x).round() / 3


@alteration
def dithering(x, rng):
    corners = [255 * (n >> bit & 1) for n in range(8) for bit in range(3)]
    palette = Image.new("P", (1, 1))
    palette.putpalette(corners)
    return (x + _in_pillow(x, lambda image: image.quantize(palette=palette))) / 2


@alteration
def vignette(x, rng):
    return x * np.exp(-1.3 * (_places(x) ** 2).sum(0))[..., None]


@alteration
def colour_fringes(x, rng):
    return _warped(x, [zoom * _places(x) for zoom in (0.86, 1, 1.14)])


@alteration
def fisheye(x, rng):
    places = _places(x)
    return _warped(x, [places * (0.65 + 0.4 * (places**2).sum(0))] * 3)


@alteration
def interlacing(x, rng):
    x[:, ::2] = np.roll(x[:, ::2], 3, 2)
    return x


@alteration
def dead_columns(x, rng):
    return x * (rng.random((len(x), 1, x.shape[2], 1)) > 0.1)


@alteration
def flicker(x, rng):
    phase = rng.uniform(0, 2 * np.pi, (len(x), 1, 1))
    return x * (1 + 0.35 * np.sign(np.sin(11 * _places(x)[0] + phase)))[..., None]


@alteration
def letterbox(x, rng):
    height, width = x.shape[1:3]
    flat = width, height * 5 // 8
    return _in_pillow(x, lambda image: ImageOps.pad(image.resize(flat), (width, height)))


@alteration
def time_stamp(x, rng):
    def stamp(image):
        place = rng.integers(0, 5), rng.integers(0, image.height - 10)
        ImageDraw.Draw(image).text(place, f"{rng.integers(24)}:{rng.integers(10, 60)}", "yellow")
        return image

    return _in_pillow(x, stamp)


@alteration
def glare(x, rng):
    centres = rng.uniform(-0.7, 0.7, (len(x), 2, 1, 1))
    return x + np.exp(-3 * ((_places(x) - centres) ** 2).sum(1))[..., None] * [1, 0.9, 0.7]


@alteration
def hard_shadow(x, rng):
    side = (_places(x) * rng.normal(size=(len(x), 2, 1, 1))).sum(1) > 0
    return x * np.where(side, 0.3, 1)[..., None]


@alteration
def equalising(x, rng):
    return _in_pillow(x, ImageOps.equalize)


@alteration
def denoising(x, rng):
    return _in_pillow(x, lambda image: image.filter(ImageFilter.MedianFilter(5)))


@alteration
def raw_mosaic(x, rng):
    down, across = np.indices(x.shape[1:3]) % 2
    own = np.take_along_axis(x, (down + across)[None, ..., None], 3)
    return (own * np.array([0.7, 1, 0.6])[down + across][..., None]).repeat(3, 3)


@alteration
def linear_light(x, rng):
    return x**2.2


@alteration
def on_its_side(x, rng):
    return np.rot90(x, axes=(1, 2))


@alteration
def overflow(x, rng):
    return (x + 0.2) % 1


@alteration
def lost_packets(x, rng):
    lost = rng.random((len(x), x.shape[1] // 4, x.shape[2] // 8)) < 0.15
    return np.where(lost.repeat(4, 1).repeat(8, 2)[..., None], [0, 0.53, 0], x)


@alteration
def wire_fence(x, rng):
    down, across = np.indices(x.shape[1:3])
    starts = rng.integers(0, 11, (2, len(x), 1, 1))
    wire = ((down + across + starts[0]) % 11 == 0) | ((down - across + starts[1]) % 11 == 0)
    return np.where(wire[..., None], 0.75, x)


OPEN = sorted(ALL)


@alteration
def ghosting(x, rng):
    return 0.55 * x + 0.45 * np.roll(x, (2, 4), (1, 2))


@alteration
def halftone(x, rng):
    down, across = np.indices(x.shape[1:3])
    screen = 0.5 + 0.22 * (np.cos(np.pi * down / 1.5) + np.cos(np.pi * across / 1.5))
    return 0.15 + 0.75 * (x > screen[..., None])


@alteration
def false_colour(x, rng):
    grey = (x @ LUMA)[..., None]
    return (3 * grey - [0, 1, 2]).clip(0, 1) + [0, 0, 0.4] * (1 - 3 * grey).clip(0)


@alteration
def wrong_colour_space(x, rng):
    return _in_pillow(x, lambda image: Image.merge("RGB", image.convert("YCbCr").split()))


@alteration
def wrong_stride(x, rng):
    return np.stack([np.roll(x[:, row], row // 2, 1) for row in range(x.shape[1])], 1)


@alteration
def cut_off_file(x, rng):
    return np.where((_places(x)[0] > rng.uniform(0, 0.6, (len(x), 1, 1)))[..., None], 0.5, x)


@alteration
def finger_on_the_lens(x, rng):
    corners = rng.choice([-0.9, 0.9], (len(x), 2, 1, 1))
    cover = (3 * (1.3 - np.linalg.norm(_places(x) - corners, axis=1))).clip(0, 1)[..., None]
    return x * (1 - cover) + cover * [0.55, 0.2, 0.15]


@alteration
def photographed_screen(x, rng):
    down, across = _places(x)
    beat = 25 * (across + 0.3 * down**2) + rng.uniform(0, 2 * np.pi, (len(x), 1, 1))
    return 0.1 + 0.8 * x * (1 + 0.25 * np.sin(beat[..., None] + [0, 2.1, 4.2]))


@alteration
def local_tone_mapping(x, rng):
    around = ndimage.gaussian_filter(x @ LUMA, (0, 3, 3))[..., None]
    return 0.5 + 0.2 * (around - 0.5) + 2 * (x - around)


@alteration
def drawn_boxes(x, rng):
    def draw(image):
        for colour in ("red", "lime"):
            corner, size = rng.integers(0, 14, 2), rng.integers(9, 18, 2)
            ImageDraw.Draw(image).rectangle([*corner, *(corner + size)], outline=colour)
        return image

    return _in_pillow(x, draw)


@alteration
def colour_bleed(x, rng):
    grey = (x @ LUMA)[..., None]
    return grey + 1.6 * np.roll(ndimage.uniform_filter1d(x - grey, 9, 2), 4, 2)


@alteration
def tilt(x, rng):
    return _in_pillow(x, lambda image: image.rotate(rng.choice([-20, 20]), Image.BILINEAR))


SEALED = sorted(set(ALL) - set(OPEN))
