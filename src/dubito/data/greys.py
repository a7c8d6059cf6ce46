"""Images of floats or of over eight bits, which do not say how bright their white is."""

import numpy as np
from PIL import Image

GreyRange = tuple[float, ...]
"""The values of black and white in all of a model's such images. Empty if it trained on none."""

_USUAL_BITS = (1, 8, 10, 12, 14, 16)


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def extremes_of(image: Image.Image) -> np.ndarray:
    """Its darkest and brightest values, apart from a few dead or hot pixels."""
    return np.quantile(_values(image), [0.001, 0.999], method="nearest")


def range_for(extremes: np.ndarray, may_stretch: bool) -> GreyRange:
    """From those of the training images."""
    low, high = _usual_range(extremes)
    span = float(np.ptp(extremes))
    # A thermal camera's values lie in a narrow band, which eight bits would flatten.
    if may_stretch and 0 < span < (high - low) / 4:
        return max(float(extremes.min()) - span / 4, low), float(extremes.max()) + span / 4
    return low, high


def in_eight_bits(image: Image.Image, grey_range: GreyRange | None) -> Image.Image:
    """Where neither the model nor the type gives a range, the image's own values must."""
    values = _values(image)
    if grey_range == () and image.mode.startswith("I;16"):
        grey_range = 0, 2**16 - 1
    low, high = grey_range or _usual_range(values)
    scaled = (values.clip(low, high) - low) * 255 // (high - low or 1)
    return Image.fromarray(scaled.astype(np.uint8))


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """That of the least usual depth that holds the values, or else their own."""
    low, high = min(float(values.min()), 0), float(values.max())
    depths = [2**bits - 1 for bits in _USUAL_BITS if high < 2**bits]
    # Floats from 0 to 1 often overshoot a little, which does not make them eight bits.
    if depths and low == 0 and not (1 < high < 16 and (values % 1).any()):
        high = max(depths[0], high)
    return low, high


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, float), posinf=0, neginf=0)
