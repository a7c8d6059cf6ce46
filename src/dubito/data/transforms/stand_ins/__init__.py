"""Stand-in shifts: made from the training rows alone, in place of shifts that nobody has shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Generator, Tensor

from dubito.core.input_spec import InputKind, InputSpec
from dubito.core.plan import Augment
from dubito.data.transforms.stand_ins import colours, covers, images, tables
from dubito.errors import DubitoError, check_choice


def shift_names(given: Any) -> tuple[str, ...]:
    """A user's list of the names of shifts; one alone counts as a list."""
    names = given if isinstance(given, tuple | list) else [given]
    if not all(isinstance(name, str) for name in names):
        raise DubitoError(f"Give the names of shifts, such as [translation]; got {given!r}.")
    return tuple(names)


@dataclass(frozen=True)
class StandIn:
    """A `function` from a batch of encoded rows and a `torch.Generator` to a changed batch.

    Parameters
    ----------
    function : callable
        `function(x, generator)` returns a tensor of the same shape as `x`.
    senseless : bool
        Whether a changed row gets another row's target, so that no answer is right. Otherwise it
        keeps its own.
    resembles : list of str
        The names of the shifts for which it would be no fair stand-in.

    Examples
    --------
    >>> dark = StandIn(lambda x, generator: x / 2, resembles=["brightness", "contrast"])
    """

    function: Augment
    senseless: bool = False
    resembles: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise DubitoError(
                "A stand-in is a name, or a function of a batch and a torch.Generator; "
                f"got {self.function!r}. Unlabelled rows go to fit(X, y, unlabelled=rows)."
            )
        object.__setattr__(self, "resembles", shift_names(self.resembles))

    def __call__(self, x: Tensor, rows: int, rng: Generator) -> Tensor:
        """What takes the place of the batch's first rows."""
        source = (x.roll(max(len(x) // 2, 1), 0) if self.senseless else x)[:rows]
        changed = self.function(source.clone(), rng)
        if getattr(changed, "shape", None) != source.shape:
            got = tuple(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
            raise DubitoError(
                f"A stand-in returned {got} for a batch of shape {tuple(source.shape)}. "
                "Make it return a tensor of that shape."
            )
        return changed.to(x)


CLUSTERS = "clusters"
"""The stand-in that changes no row: it leaves a cluster of rows out of a second training."""

_BLURS = ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur")
_COLOURS = ("brightness", "contrast", "saturate")
_NOISES = ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise")

FOR_IMAGES = {
    "filters": StandIn(images.filters, resembles=_BLURS),
    "tones": StandIn(colours.tones, resembles=_COLOURS),
    "noise": StandIn(images.noise, resembles=_NOISES),
    "blurs": StandIn(images.blurs, resembles=_BLURS),
    "lighting": StandIn(colours.lighting, resembles=_COLOURS),
    "hues": StandIn(colours.hues, resembles=_COLOURS),
    "curves": StandIn(colours.curves, resembles=_COLOURS),
    "swaps": StandIn(colours.swaps),
    "shading": StandIn(colours.shading, resembles=("fog", *_COLOURS)),
    "kernels": StandIn(images.kernels, resembles=_BLURS),
    "waves": StandIn(images.waves, resembles=_NOISES),
    "grain": StandIn(images.grain, resembles=_NOISES),
    "zooms": StandIn(images.zooms, resembles=("zoom_blur", "elastic_transform")),
    "masks": StandIn(covers.masks, resembles=("spatter", "snow")),
    "stains": StandIn(covers.stains, resembles=("spatter", "snow", "frost", "fog")),
    "lines": StandIn(covers.lines),
    "boxes": StandIn(covers.boxes, resembles=("spatter",)),
    "warps": StandIn(images.warps, resembles=("elastic_transform", "glass_blur")),
    "turns": StandIn(images.turns, resembles=("rotation",)),
    "mixes": StandIn(images.mixes, resembles=("frost", "fog")),
    "splices": StandIn(images.splices),
    "patches": StandIn(images.patches, True, resembles=("translation",)),
    "scrambles": StandIn(images.scrambles, True),
}
OF_TEXTURE = ("blurs", "waves", "grain", "kernels", "stains", "warps")
OF_COLOUR = ("lighting", "hues", "curves", "swaps", "shading")
OF_COVER = ("lines", "boxes")
"""Between them, these three stand in for what a camera or a pipeline may do to an image."""
FOR_TABLES = {
    "resampled": StandIn(tables.resampled),
    "noise": StandIn(tables.noise),
    "extrapolation": StandIn(tables.extrapolation),
}

# A stand-in that a network has trained on tells little about shifts that it has not, so it is not
# calibrated on.
_USUAL: dict[str, dict[InputKind, tuple[str, ...]]] = {
    "train": {InputKind.IMAGE: ("filters", "tones", "scrambles")},
    "calibrate": {InputKind.TABLE: tuple(FOR_TABLES), InputKind.IMAGE: ("splices",)},
    "select": {InputKind.TABLE: tuple(FOR_TABLES), InputKind.IMAGE: ("splices", "scrambles")},
    "distill": {
        InputKind.TABLE: tuple(FOR_TABLES),
        InputKind.IMAGE: ("splices", "patches", "scrambles", "filters", "tones"),
    },
}


def checked(given: Any) -> tuple[str | StandIn, ...]:
    """A user's list of names, functions and stand-ins; one alone counts as a list."""
    entries = given if isinstance(given, tuple | list) else [given]
    for entry in entries:
        if isinstance(entry, str):
            check_choice("stand-in", entry, {**FOR_IMAGES, **FOR_TABLES, CLUSTERS: None})
    return tuple(e if isinstance(e, str | StandIn) else StandIn(e) for e in entries)


def on_offer(spec: InputSpec) -> dict[str, StandIn]:
    """The built-in stand-ins for rows like these."""
    known = {InputKind.TABLE: FOR_TABLES, InputKind.IMAGE: FOR_IMAGES}.get(spec.kind, {})
    return known if spec.is_continuous else {}


def look_up(entry: str | StandIn, spec: InputSpec) -> StandIn:
    """The stand-in itself, or an error if there is none of that name for these rows."""
    if isinstance(entry, StandIn):
        return entry
    if entry not in (known := on_offer(spec)):
        raise DubitoError(
            f"The stand-in {entry!r} does not suit rows of {spec}. "
            f"Choose from: {', '.join([*known, 'a function of your own'])}."
        )
    return known[entry]


def unlike(
    entries: Iterable[str | StandIn], shifts: Iterable[str], spec: InputSpec
) -> tuple[str | StandIn, ...]:
    """The entries that resemble none of these shifts."""
    names = set(shifts)
    return tuple(e for e in entries if e == CLUSTERS or not names & {*look_up(e, spec).resembles})


def usual(step: str, spec: InputSpec) -> tuple[str, ...]:
    """The stand-ins to "train", "calibrate", "select" or "distill" on, for rows like these."""
    return _USUAL[step].get(spec.kind, ()) if on_offer(spec) else ()
