"""A pretrained network's features for each patch of an image, or each word of a sentence."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.errors import DubitoError
from dubito.nets.backbones import preprocessing
from dubito.nets.backbones.base import IMAGES, PADDING, WORDS, Encoder, NetworkBackbone
from dubito.nets.backbones.hub import HubBackbone
from dubito.nets.backbones.pooling import described
from dubito.process import taking_turns

# A transformer's time grows faster than the number of patches. This is 20×15 for a 4:3 image.
_PATCHES = 300
_STRIDE_OF_A_PYRAMID = 32
# Beside its patches, a transformer may have a class token and some registers.
_MOST_OTHER_TOKENS = 16
_LEVELS = range(25, 250, 25)
_CPU = torch.device("cpu")

Run = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From pixels or padded tokens to (rows, width) about each row, and (rows, positions, depth)."""


@dataclass(frozen=True, eq=False)
class PositionBackbone(NetworkBackbone, kind="position-backbone", holds_rows=False):
    """Its `features` are `width` numbers about a row, and then `depth` for each position."""

    whole: HubBackbone
    """The same network, as it gives one vector for a row."""
    depth: int = 0
    grid: tuple[int, ...] = ()
    """Of an image's patches."""
    stride: int = 0
    """A patch's side in pixels."""

    @classmethod
    def for_words(cls, whole: HubBackbone) -> PositionBackbone:
        return cls(WORDS, 0, whole.digest, whole).measured_on(
            preprocessing.tokens(whole.processor, ["A"])
        )

    @classmethod
    def for_images(cls, whole: HubBackbone, size: Sequence[int]) -> PositionBackbone:
        """With patches in the proportions of this (height, width)."""
        config: Any = whole.encoder(_CPU).net.config
        stride = getattr(config, "patch_size", None)
        stride = stride if isinstance(stride, int) and not hasattr(config, "depths") else None
        factor = math.sqrt(_PATCHES / math.prod(size))
        grid = tuple(min(max(round(side * factor), 1), _PATCHES) for side in size)
        found = cls(IMAGES, 0, whole.digest, whole, 0, grid, stride or _STRIDE_OF_A_PYRAMID)
        return found.measured_on(found.preprocess([Image.radial_gradient("L")]))

    def measured_on(self, x: Tensor) -> PositionBackbone:
        with torch.no_grad():
            about, each = self._run(self.whole.encoder(_CPU).net, x)
        return replace(self, width=about.shape[1], depth=each.shape[2])

    def __str__(self) -> str:
        return str(self.whole)

    @cached_property
    def identity(self) -> str:
        return str([self.kind, self.whole.identity, self.grid, self.grey_range])

    @property
    def colours(self) -> int:
        return 2 * 3 * len(_LEVELS) if self.takes == IMAGES else 0

    def longest(self) -> int:
        return self.whole.longest()

    def preprocessing(self) -> dict[str, Any]:
        about = self.whole.preprocessing()
        if self.takes == WORDS:
            return about
        height, width = (side * self.stride for side in self.grid)
        changes = {"size": {"height": height, "width": width}, "do_center_crop": False}
        return about | {"image_processor": about["image_processor"] | changes}

    def preprocess(self, items: Sequence[Any]) -> Tensor:
        """Whole images, since a crop would leave pixels with no answer."""
        if self.takes == WORDS:
            return self.whole.preprocess([" ".join(words) for words in items])
        size = self.grid[1] * self.stride, self.grid[0] * self.stride
        images = [preprocessing.in_colour(image).resize(size) for image in items]
        return preprocessing.pixels(
            self.whole.processor, images, do_resize=False, do_center_crop=False
        )

    def encoder(self, device: torch.device) -> Encoder:
        """It gives features for each token, and not for each word."""
        shared = self.whole.encoder(device)
        encoder = Encoder(shared.net, lambda net, x: side_by_side(*self._run(net, x)))
        encoder.lock = shared.lock
        return encoder

    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        if self.takes == IMAGES:
            return super().features(items, device)
        encoder = self.whole.encoder(device)
        with encoder.lock, torch.no_grad():
            return of_each_word(
                self.whole.processor, items, partial(self._run, encoder.net), device
            )

    def _run(self, net: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.takes == WORDS:
            about, returned = run_on_tokens(net, x)
            return about, returned.last_hidden_state.float()
        resizes = "interpolate_pos_encoding" in inspect.signature(net.forward).parameters
        options = {"interpolate_pos_encoding": True} if resizes else {}
        returned = net(pixel_values=x.to(net.dtype), output_hidden_states=True, **options)
        each, count = returned.last_hidden_state.float(), math.prod(self.grid)
        each = each.flatten(2).mT if each.ndim == 4 else each
        if not count <= int(each.shape[1]) <= count + _MOST_OTHER_TOKENS:
            raise DubitoError(
                f"The backbone {self} gives no features for each patch of an image. Use another, "
                "or net='unet'."
            )
        about = torch.cat([described(returned.hidden_states, None), self._colours_of(x)], 1)
        return about, each[:, int(each.shape[1]) - count :]

    def _colours_of(self, x: Tensor) -> Tensor:
        """Each channel's share of pixels above and below some levels.

        A network is trained to see past the light, so its features hardly tell dusk from day.
        """
        above = [(x > level.to(x)).float().mean((2, 3)) for level in self._levels]
        return F.normalize(torch.cat([*above, *(1 - share for share in above)], 1))

    @cached_property
    def _levels(self) -> Tensor:
        """As the network is given them."""
        greys = self.preprocess([Image.new("L", (1, 1), level) for level in _LEVELS])
        return torch.from_numpy(greys.numpy()[:, :, :1, :1].copy())


def side_by_side(about: Tensor, each: Tensor) -> Tensor:
    """As `Backbone.features` gives them."""
    return torch.cat([about, each.flatten(1)], 1)


def run_on_tokens(model: Any, x: Tensor) -> tuple[Tensor, Any]:
    """What describes each row, and all that the model returns."""
    mask = (x != PADDING).long()
    ids = x.masked_fill(x == PADDING, getattr(model.config, "pad_token_id", None) or 0)
    returned = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
    return described(returned.hidden_states, mask), returned


def of_each_word(
    tokenizer: Any, sentences: Sequence[Sequence[str]], run: Run, device: torch.device
) -> Tensor:
    """Features for whole sentences, padded with 0. A word has those of its first token.

    A sentence that is too long for the network goes through it in windows, so no word is lost.
    """
    if not getattr(tokenizer, "is_fast", False):
        raise DubitoError("This model's tokenizer cannot tell where words begin. Use another.")
    with taking_turns():  # A call sets the tokenizer's truncation.
        given = tokenizer(
            [" ".join(words) for words in sentences],
            truncation=True,
            max_length=tokenizer.model_max_length,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
    about, each = (part.cpu() for part in run(preprocessing.padded(given["input_ids"]).to(device)))
    homes, rows = np.array(given["overflow_to_sample_mapping"]), []
    for row, words in enumerate(sentences):
        windows = np.flatnonzero(homes == row)
        spans = (
            (end, window, token)
            for window in windows
            for token, (start, end) in enumerate(given["offset_mapping"][window])
            if end > start
        )
        # A word of characters that the tokenizer drops takes the token after it, or else the last.
        ends, window, token = np.array([*spans] or [(0, windows[0], 0)]).T
        starts = np.cumsum([0, *(len(word) + 1 for word in words)])[:-1]
        first = ends.searchsorted(starts, "right").clip(max=len(ends) - 1)
        rows.append(torch.cat([about[windows[0]], each[window[first], token[first]].flatten()]))
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)
