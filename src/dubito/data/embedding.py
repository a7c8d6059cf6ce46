"""Running a backbone over items, once each."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dubito.data.greys import GreyRange
from dubito.data.image_files import BrokenImage, as_shown, is_image
from dubito.data.items import is_blank, objects, skip
from dubito.errors import DubitoError
from dubito.nets.backbones.base import ARRAYS, IMAGES, LONGEST_TEXT, TEXTS, WORDS, Backbone

_MEMORY: ContextVar[dict[tuple[str, str], np.ndarray] | None] = ContextVar("memory", default=None)
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False, slots=True)
class Embedding:
    """A cell whose features have been found."""

    item: Any
    features: np.ndarray
    identity: str
    """The backbone's."""


@dataclass(frozen=True)
class Embedder:
    """Where backbones run, and what becomes of the items."""

    device: torch.device = _CPU
    skip_broken: bool = False
    """Whether an image that cannot be read counts as missing, with a warning."""
    advance: Callable[[int], None] = lambda rows: None
    keep_items: bool = True

    def __call__(self, backbone: Backbone, cells: np.ndarray) -> np.ndarray:
        """An `Embedding` for each cell, or None where it is blank."""
        memory, items = _MEMORY.get(), [item_of(cell) for cell in cells]
        found = objects(_known(cell, backbone, memory) for cell in cells)
        # The places of each path or text, or the one place of anything else.
        wanted: dict[str | int, list[int]] = {}
        for place, item in enumerate(items):
            if found[place] is None and not is_blank(item):
                wanted.setdefault(_key(item, backbone) or place, []).append(place)
        self.advance(len(cells) - len(wanted))
        keys = list(wanted)
        todo = [items[wanted[key][0]] for key in keys]
        todo = [*map(text_of, todo)] if backbone.takes == TEXTS else todo
        for batch in backbone.batches(todo, self.device):
            opened = {keys[i]: self._opened(todo[i], backbone) for i in batch}
            if opened := {key: item for key, item in opened.items() if item is not None}:
                # Copied, since many small tensors would pin the freed activations between them.
                rows = backbone.features(list(opened.values()), self.device).numpy().copy()
                for key, row in zip(opened, rows, strict=True):
                    item = items[wanted[key][0]] if self.keep_items else None
                    found[wanted[key]] = Embedding(item, row, backbone.identity)
                    if memory is not None and isinstance(key, str):
                        memory[backbone.identity, key] = row
            self.advance(len(batch))
        return found

    def _opened(self, item: Any, backbone: Backbone) -> Any:
        try:
            return opened(item, backbone.takes, backbone.grey_range)
        except BrokenImage as error:
            return skip(error, self.skip_broken)


def opened(item: Any, takes: str, grey_range: GreyRange | None = None) -> Any:
    """An item as a backbone takes it."""
    if takes == TEXTS:
        return text_of(item)
    if takes == WORDS and isinstance(item, tuple):
        return item
    if isinstance(item, np.ndarray) and (takes == ARRAYS or item.ndim == 3):
        return item
    if takes == IMAGES and is_image(item):
        return as_shown(item, grey_range)
    raise DubitoError(
        f"X holds {str(item)[:60]!r}, but the model reads {takes}. Give rows like those that it "
        "was trained on."
    )


def text_of(item: Any) -> str:
    if not isinstance(item, str) and (is_image(item) or isinstance(item, np.ndarray)):
        raise DubitoError("X holds images or arrays, but the model reads texts. Give strings.")
    if len(text := str(item)) > LONGEST_TEXT:
        raise DubitoError(
            f"The text that begins {text[:40]!r} has {len(text):,} characters, and the limit is "
            f"{LONGEST_TEXT:,}. Split it."
        )
    # Half a surrogate pair, as from a cut-off emoji, would stop a tokenizer.
    return text.strip().encode(errors="replace").decode()


def item_of(cell: Any) -> Any:
    """A cell as the user gave it."""
    return cell.item if isinstance(cell, Embedding) else cell


@contextmanager
def remembering_features() -> Iterator[None]:
    """Within it, a backbone sees each path and text once, however many models use it."""
    memory = _MEMORY.get()
    token = _MEMORY.set({} if memory is None else memory)
    try:
        yield
    finally:
        _MEMORY.reset(token)


def _known(cell: Any, backbone: Backbone, memory: Any) -> Embedding | None:
    if isinstance(cell, Embedding) and cell.identity == backbone.identity:
        return cell
    item = item_of(cell)
    if memory and (key := (backbone.identity, _key(item, backbone))) in memory:
        return Embedding(item, memory[key], backbone.identity)
    return None


def _key(item: Any, backbone: Backbone) -> str | None:
    """What tells a path or a text from others."""
    if not isinstance(item, str | os.PathLike):
        return None
    return text_of(item) if backbone.takes == TEXTS else os.fspath(item)
