"""Noticing when a method has practised on the very kind of shift that a study scores."""

import re
from collections.abc import Iterable, Iterator, Mapping

from dubito.transforms.stand_ins import FOR_IMAGES

_RESEMBLES = {name: each.resembles for name, each in FOR_IMAGES.items()}
_RESEMBLES |= dict.fromkeys(["crop", "crop-flip"], ("translation",))


def cautions(methods: Mapping[str, Mapping[str, str]], shifts: Iterable[str]) -> Iterator[str]:
    """A note for each method whose stand-ins or augmentation resemble a scored shift."""
    scored = set(shifts)
    for label, facts in methods.items():
        words = re.findall(r"[\w-]+", f"{facts['Method']} {facts['Settings']}")
        seen = {word: scored & {*_RESEMBLES[word]} for word in words if word in _RESEMBLES}
        if alike := sorted(set().union(*seen.values())):
            used = ", ".join(word for word, own in seen.items() if own)
            yield f"{label} uses {used}, so for it {', '.join(alike)} is no unseen shift."
