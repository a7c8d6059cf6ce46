"""Pretrained models in the format of `transformers`, with their own preprocessing and pooling."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dubito.backbones.base import IMAGES, PADDING, TEXTS, Encoder, NetworkBackbone, pooled_features
from dubito.backbones.files import digest_of, locate, verified
from dubito.core.recording import is_exporting
from dubito.core.seeds import seeded
from dubito.errors import DubitoError, listed
from dubito.process import taking_turns
from dubito.storage.identity import NOT_HASHED, checkpoint_tag

_MOST_TOKENS = 512
_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_CPU = torch.device("cpu")


@checkpoint_tag("HubBackbone")
@dataclass(frozen=True)
class HubBackbone(NetworkBackbone, kind="hub-backbone", holds_rows=False):
    """A model on the Hugging Face Hub, or in a folder. A file holds only these fields."""

    name: str = field(metadata=NOT_HASHED)
    revision: str = field(metadata=NOT_HASHED)
    """Empty for a folder."""

    @classmethod
    def of(cls, name: str, takes: str) -> Self:
        folder, revision = locate(name)
        if takes not in (offered := takes_of(folder)):
            raise DubitoError(
                f"The backbone {name} takes {' or '.join(offered) or 'neither images nor texts'}, "
                f"but X holds {takes}. Name another, or leave the backbone as auto."
            )
        found = cls(takes, 0, digest_of(folder), name if revision else str(folder), revision)
        sample = "A text." if takes == TEXTS else Image.new("RGB", (64, 64))
        return replace(found, width=found.features([sample], _CPU).shape[1])

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        backbone, given = cls(**stored), supplied.get("backbone")
        if isinstance(given, str | Path) and backbone.takes in takes_of(locate(str(given))[0]):
            folder, revision = locate(str(given))
            backbone = replace(backbone, name=str(given if revision else folder), revision=revision)
        verified(backbone.name, backbone.revision, backbone.digest)
        return backbone

    def __str__(self) -> str:
        return self.name

    def preprocess(self, items: Sequence[Any]) -> Tensor:
        return (tokens if self.takes == TEXTS else pixels)(self._processor(), items)

    def longest(self) -> int:
        return self._processor().model_max_length

    def encoder(self, device: torch.device) -> Encoder:
        with taking_turns():
            return _encoder(self.name, self.revision, self.digest, self.takes, device)

    def preprocessing(self) -> dict[str, Any]:
        about = {"backbone": self.name, "revision": self.revision}
        if self.takes == TEXTS:
            return about | {"max_length": self.longest()}
        return about | {"image_processor": json.loads(self._processor().to_json_string())}

    def _processor(self) -> Any:
        return _processor(self.name, self.revision, self.digest, self.takes)


def takes_of(folder: Path) -> list[str]:
    """What the model in a folder has the preprocessing for."""
    marks = {IMAGES: "preprocessor_config.json", TEXTS: "*token*.json"}
    return [takes for takes, mark in marks.items() if any(folder.glob(mark))]


def read_processor(folder: Path, takes: str) -> Any:
    """The model's own tokenizer or image processor."""
    with _loading(folder) as transformers:
        if takes == IMAGES:
            # From its own module, since some releases hide it when there is no torchvision.
            from transformers.models.auto.image_processing_auto import AutoImageProcessor

            # PIL's, so that the features are the same whether torchvision is installed or not.
            return AutoImageProcessor.from_pretrained(folder, backend="pil", **_SAFELY)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
    config, own = (_settings(folder, name) for name in ("config.json", "sentence_bert_config.json"))
    limits = [tokenizer.model_max_length, config.get("max_position_embeddings"), _MOST_TOKENS]
    tokenizer.model_max_length = min(filter(None, [*limits, own.get("max_seq_length")]))
    return tokenizer


def as_encoder(model: Any, folder: Path, takes: str) -> Encoder:
    """The part of a model that reads such items, with the pooling that its folder states."""
    model = getattr(model, "vision_model" if takes == IMAGES else "text_model", model)
    if takes == IMAGES:
        return Encoder(model, _run_on_pixels)
    if getattr(model.config, "is_encoder_decoder", False):
        model = model.get_encoder()
    stated = _settings(folder, "*_Pooling/config.json")
    modes = [key.removeprefix("pooling_mode_") for key, on in stated.items() if on is True]
    named = [stated.get("pooling_mode"), *modes, "mean"]
    pooling = next(name for each in named for name in _POOLINGS if name in str(each))
    return Encoder(model, partial(_run_on_tokens, pooling))


def tokens(tokenizer: Any, texts: Sequence[str]) -> Tensor:
    """(rows, longest), with `PADDING` after each text."""
    most = tokenizer.model_max_length
    with taking_turns():  # A call sets the tokenizer's truncation.
        rows = tokenizer(list(texts), truncation=True, max_length=most)["input_ids"]
    if any(len(row) == most for row in rows):
        warnings.warn(
            f"The backbone reads only the first {most} tokens of a text, and some are longer. "
            "Put what matters first, or split them.",
            stacklevel=1,
        )
    each = [torch.tensor(row or [0]) for row in rows]
    return nn.utils.rnn.pad_sequence(each, batch_first=True, padding_value=PADDING)


def pixels(processor: Any, images: Sequence[Any]) -> Tensor:
    """(rows, 3, height, width), resized and normalised as the model was trained."""
    each = [processor(_in_colour(image), return_tensors="pt")["pixel_values"] for image in images]
    if len({part.shape for part in each}) > 1:
        raise DubitoError("This backbone leaves images of unlike sizes. Resize them to one.")
    return torch.cat(each).float()


def _in_colour(image: Any) -> Image.Image:
    if isinstance(image, np.ndarray):
        if image.min() < -0.05 or image.max() > 1.5:
            raise DubitoError(
                f"X has pixels from {image.min():.3g} to {image.max():.3g}, but the backbone "
                "normalises them itself. Pass uint8, or floats from 0 to 1."
            )
        values = (255 * image.clip(0, 1)).round().astype(np.uint8)
        image = Image.fromarray(values[:3].transpose(1, 2, 0) if len(values) > 2 else values[0])
    return image.convert("RGB")


def _run_on_pixels(model: Any, x: Tensor) -> Tensor:
    return pooled_features(model(pixel_values=x.to(model.dtype))).float()


def _run_on_tokens(pooling: str, model: Any, x: Tensor) -> Tensor:
    if not is_exporting():
        x = x[:, : max(int((x != PADDING).sum(1).max()), 1)]
    mask = (x != PADDING).long()
    # RoBERTa and its kin count positions by the token that pads.
    ids = x.masked_fill(x == PADDING, getattr(model.config, "pad_token_id", None) or 0)
    hidden = model(input_ids=ids, attention_mask=mask).last_hidden_state.float()
    return _POOLINGS[pooling](hidden, mask[:, :, None].float())


_POOLINGS = {
    "mean": lambda hidden, mask: (hidden * mask).sum(1) / mask.sum(1).clamp(min=1),
    "cls": lambda hidden, mask: hidden[:, 0],
    "max": lambda hidden, mask: (hidden - 1e9 * (1 - mask)).amax(1),
    "last": lambda hidden, mask: (hidden * mask * (mask.cumsum(1) == mask.sum(1, True))).sum(1),
}


@lru_cache(maxsize=4)
def _processor(name: str, revision: str, digest: str, takes: str) -> Any:
    return read_processor(verified(name, revision, digest), takes)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _encoder(name: str, revision: str, digest: str, takes: str, device: torch.device) -> Encoder:
    folder = verified(name, revision, digest)
    with _loading(folder) as transformers:
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, weights_only=True, **_SAFELY
        )
    lacking = sorted(report["missing_keys"])
    if any("pooler" in key for key in lacking):
        model.pooler = None  # A classifier's checkpoint has none, and a new one would be noise.
    if lacking := [key for key in lacking if "pooler" not in key and "mask_token" not in key]:
        raise DubitoError(
            f"The backbone {name} has no weights for {listed(lacking, 3)}. Use another."
        )
    return as_encoder(model, folder, takes).to(device)


def _settings(folder: Path, pattern: str) -> dict[str, Any]:
    return next((json.loads(file.read_bytes()) for file in folder.glob(pattern)), {})


@contextmanager
def _loading(folder: Path) -> Iterator[Any]:
    """`transformers`, with no draw from the global generators and no report on unused heads."""
    with seeded(0):
        import transformers

        logging = transformers.utils.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except Exception as error:  # Damaged files fail in each library's own way.
            if "auto_map" in (folder / "config.json").read_text("utf-8", "replace"):
                raise DubitoError(
                    f"The backbone in {folder} needs code of its own, which dubito never runs. "
                    "Load it yourself, and pass the module as backbone=."
                ) from error
            cause = str(error).strip().partition("\n")[0][:300].rstrip(". ")
            raise DubitoError(
                f"Cannot read the backbone in {folder} ({cause}). Fetch it again, or use another."
            ) from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()
