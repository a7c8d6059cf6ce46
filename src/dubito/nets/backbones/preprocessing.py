"""A pretrained model's own tokenizer or image processor."""

import bisect
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.errors import DubitoError
from dubito.nets.backbones.base import IMAGES, PADDING
from dubito.nets.backbones.files import SAFELY, loading, settings_in
from dubito.process import taking_turns

_MOST_TOKENS = 512
# No real text has so many for each token, and a tokenizer's memory grows with all that it is given.
_CHARACTERS_A_TOKEN = 100
# A processor enlarges a thin strip's short side, and its long one with it.
_MOST_OBLONG = 50
_SAMPLE_TEXT = "A Sample of text: it isn't naïve, at 3.50 € or 東京's unbelievable prices!"


def read_processor(folder: Path, takes: str) -> Any:
    """The tokenizer or the image processor."""
    what = "image processor" if takes == IMAGES else "tokenizer"
    cure = "Give as backbone= a module of your own that prepares its inputs and calls the model"
    with loading(folder, what, cure) as transformers:
        if takes == IMAGES:
            # From its own module, since some releases hide it when there is no torchvision.
            from transformers.models.auto.image_processing_auto import AutoImageProcessor

            # PIL's, so that the features are the same whether torchvision is installed or not.
            return AutoImageProcessor.from_pretrained(folder, backend="pil", **SAFELY)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **SAFELY)
    # With no files, transformers makes one that has special tokens and at most a space.
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < 2:
        raise DubitoError(
            f"The backbone in {folder} has no tokenizer, so it would read every word as unknown. "
            "Save its tokenizer there too, with tokenizer.save_pretrained."
        )
    own_limit = settings_in(folder, "sentence_bert_config.json").get("max_seq_length")
    most = most_tokens(tokenizer, settings_in(folder, "config.json"))
    tokenizer.model_max_length = min(most, own_limit or most)
    return tokenizer


def most_tokens(tokenizer: Any, config: dict[str, Any]) -> int:
    """How many of a text's tokens are read."""
    positions = (config.get("text_config") or config).get("max_position_embeddings")
    return min(filter(None, [tokenizer.model_max_length, positions, _MOST_TOKENS]))


def reads(folder: Path, takes: str) -> bool:
    """Whether the model in a folder has the preprocessing for such items."""
    try:
        read_processor(folder, takes)
    except DubitoError:
        return False
    return True


def fingerprint_of(processor: Any, takes: str) -> tuple[float, ...]:
    """What it makes of a fixed sample. Its files and settings change with its library's version."""
    if takes != IMAGES:
        words = "\0".join(sorted(vocabulary := processor.get_vocab(), key=vocabulary.get))
        checksum = zlib.crc32(words.encode(errors="replace"))
        return processor.model_max_length, checksum, *_token_ids(processor, [_SAMPLE_TEXT])[0]
    down, across = np.mgrid[:240, :320].astype(np.float32)
    x = pixels(processor, [np.stack([down / 240, across / 320, 1 - down * across / 76_800])])
    return *x.shape[1:], *F.adaptive_avg_pool2d(x.flatten(0, -3), 3).flatten().tolist()


def check_fingerprint(processor: Any, takes: str, stored: tuple[float, ...], who: str) -> None:
    found = fingerprint_of(processor, takes)
    # Versions of Pillow round a pixel differently.
    if len(found) != len(stored) or not np.allclose(found, stored, rtol=0, atol=0.005):
        what = "image processor" if takes == IMAGES else "tokenizer"
        raise DubitoError(
            f"The backbone {who} has another {what} than this model was trained with. Put the "
            "original back, or fit again."
        )


def tokens(tokenizer: Any, texts: Sequence[str]) -> Tensor:
    """(rows, longest), with `PADDING` after each text."""
    rows = _token_ids(tokenizer, texts)
    _warn_if_cut(tokenizer, max(map(len, rows)))
    return padded(rows)


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    """Rows of tokens as one tensor."""
    each = [torch.tensor(row or [0]) for row in rows]
    return nn.utils.rnn.pad_sequence(each, batch_first=True, padding_value=PADDING)


def padded_tokens(tokenizer: Any, texts: Sequence[str]) -> dict[str, Tensor]:
    """All that the tokenizer gives its own model."""
    given = _tokenised(tokenizer, texts, padding=len(texts) > 1)
    _warn_if_cut(tokenizer, len(given["input_ids"][0]))
    # The tokenizer's own conversion to tensors takes longer than the tokenising.
    return {name: torch.tensor(rows) for name, rows in given.items()}


def _warn_if_cut(tokenizer: Any, longest: int) -> None:
    if longest == (most := tokenizer.model_max_length):
        warnings.warn(
            f"The backbone reads only the first {most} tokens of a text, and some are longer. "
            "Put what matters first, or split them.",
            stacklevel=1,
        )


def tokenised_part(tokenizer: Any, text: str) -> str:
    """The start of a text that gives all of the tokens that are read."""
    if len(whole := _token_ids(tokenizer, [text])[0]) < tokenizer.model_max_length:
        return text

    def suffices(length: int) -> bool:
        return _token_ids(tokenizer, [text[:length]]) == [whole]

    return text[: bisect.bisect_left(range(len(text)), True, key=suffices)]


def _token_ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    return _tokenised(tokenizer, texts)["input_ids"]


def _tokenised(tokenizer: Any, texts: Sequence[str], padding: bool = False) -> Any:
    most = tokenizer.model_max_length
    starts = [text[: most * _CHARACTERS_A_TOKEN] for text in texts]
    with taking_turns():  # A call sets the tokenizer's truncation.
        return tokenizer(starts, truncation=True, max_length=most, padding=padding)


def pixels(processor: Any, images: Sequence[Any], **options: Any) -> Tensor:
    """(rows, 3, height, width), resized and normalised as the model was trained."""
    given = (processor(in_colour(image), return_tensors="pt", **options) for image in images)
    each = [own["pixel_values"] for own in given]
    if len({part.shape for part in each}) > 1:
        raise DubitoError("This backbone leaves images of unlike sizes. Resize them to one.")
    return torch.cat(each).float()


def in_colour(image: Any) -> Image.Image:
    if isinstance(image, np.ndarray):
        if image.min() < -0.05 or image.max() > 1.5:
            raise DubitoError(
                f"X has pixels from {image.min():.3g} to {image.max():.3g}, but the backbone "
                "normalises them itself. Pass uint8, or floats from 0 to 1."
            )
        values = (255 * image.clip(0, 1)).round().astype(np.uint8)
        image = Image.fromarray(values[:3].transpose(1, 2, 0) if len(values) > 2 else values[0])
    size = tuple(min(side, _MOST_OBLONG * min(image.size)) for side in image.size)
    return image.convert("RGB").resize(size)
