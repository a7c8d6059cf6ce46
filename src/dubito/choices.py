"""The names that settings may take, known without importing torch."""

import warnings
from importlib.metadata import EntryPoint, entry_points

TASKS = ("classification", "regression")
LIKELIHOODS = ("auto", "gaussian", "positive", "count", "bounded")
NETWORKS = ("auto", "mlp", "lenet5", "resnet20", "unet")
PERIODS = ("auto", "day", "week", "month", "quarter", "year")
DEVICES = ("auto", "cpu", "cuda", "mps")
SHIFTS = (
    "rotation translation fgsm corruptions gaussian_noise shot_noise impulse_noise defocus_blur "
    "glass_blur motion_blur zoom_blur snow frost fog brightness contrast elastic_transform "
    "pixelate jpeg_compression speckle_noise gaussian_blur spatter saturate"
).split()

PLUGIN_GROUP = "dubito.methods"


def plugin_entries() -> tuple[EntryPoint, ...]:
    """The methods that other packages offer."""
    try:
        return tuple(entry_points(group=PLUGIN_GROUP))
    except Exception as error:  # One package's damaged metadata fails the whole search.
        warnings.warn(f"dubito cannot look for plug-ins ({error!r}).", stacklevel=2)
        return ()
