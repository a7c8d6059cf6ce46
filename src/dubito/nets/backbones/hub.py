"""Pretrained models in the format of `transformers`, on the Hugging Face Hub or in a folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from dubito.errors import DubitoError, listed
from dubito.nets.backbones import preprocessing
from dubito.nets.backbones.base import IMAGES, TEXTS, Encoder, NetworkBackbone
from dubito.nets.backbones.files import SAFELY, digest_of, loading, locate, verified
from dubito.nets.backbones.pooling import as_encoder
from dubito.nets.backbones.preprocessing import read_processor, reads
from dubito.process import taking_turns
from dubito.storage.identity import NOT_HASHED, checkpoint_tag


@checkpoint_tag("HubBackbone")
@dataclass(frozen=True)
class HubBackbone(NetworkBackbone, kind="hub-backbone", holds_rows=False):
    """A model on the Hugging Face Hub, or in a folder. A file holds only these fields."""

    name: str = field(metadata=NOT_HASHED)
    revision: str = field(metadata=NOT_HASHED)
    """Empty for a folder."""

    @classmethod
    def of(cls, name: str, takes: str, own_pooling: bool = True) -> Self:
        folder, revision = locate(name)
        try:
            fingerprint = preprocessing.fingerprint_of(read_processor(folder, takes), takes)
        except DubitoError:
            if not reads(folder, other := IMAGES if takes == TEXTS else TEXTS):
                raise
            raise DubitoError(
                f"The backbone {name} takes {other}, but X holds {takes}. Name another, or leave "
                "the backbone as auto."
            ) from None
        found = cls(takes, 0, digest_of(folder), name if revision else str(folder), revision)
        found = replace(found, own_pooling=own_pooling, fingerprint=fingerprint)
        return found.tried_on("A text." if takes == TEXTS else Image.radial_gradient("L"))

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        backbone, given = cls(**stored), supplied.get("backbone")
        if isinstance(given, str | Path):
            folder, revision = locate(str(given))
            # A table may have two backbones, and one that is given is for what it can read.
            if reads(folder, backbone.takes):
                name = str(given if revision else folder)
                backbone = replace(backbone, name=name, revision=revision)
        folder = verified(backbone.name, backbone.revision, backbone.digest)
        if backbone.fingerprint and not backbone.revision:
            processor, takes = read_processor(folder, backbone.takes), backbone.takes
            preprocessing.check_fingerprint(processor, takes, backbone.fingerprint, backbone.name)
        return backbone

    def __str__(self) -> str:
        return self.name

    @property
    def processor(self) -> Any:
        """The tokenizer or the image processor."""
        return _processor(self.name, self.revision, self.digest, self.takes, self.fingerprint)

    def preprocess(self, items: Sequence[Any]) -> Tensor:
        read = preprocessing.tokens if self.takes == TEXTS else preprocessing.pixels
        return read(self.processor, items)

    def part_read(self, text: str) -> str:
        return preprocessing.tokenised_part(self.processor, text)

    def longest(self) -> int:
        return self.processor.model_max_length

    def encoder(self, device: torch.device) -> Encoder:
        files = self.name, self.revision, self.digest
        with taking_turns():
            return _encoder(files, self.takes, bool(self.own_pooling), device)

    def preprocessing(self) -> dict[str, Any]:
        about = {"backbone": self.name, "revision": self.revision}
        if self.takes == TEXTS:
            return about | {"max_length": self.longest()}
        return about | {"image_processor": json.loads(self.processor.to_json_string())}


@lru_cache(maxsize=4)
def _processor(name: str, revision: str, digest: str, takes: str, fingerprint: Any) -> Any:
    """The `fingerprint` tells apart the settings that the digest does not cover."""
    return read_processor(verified(name, revision, digest), takes)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _encoder(
    files: tuple[str, str, str], takes: str, own_pooling: bool, device: torch.device
) -> Encoder:
    folder = verified(*files)
    with loading(folder, "model", "Load it yourself, and pass the module as backbone=") as library:
        model, report = library.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, weights_only=True, **SAFELY
        )
    lacking = {*report["missing_keys"]}
    if any("pooler" in key for key in lacking):
        model.pooler = None  # A classifier's checkpoint has none, and a new one would be noise.
    encoder = as_encoder(model, folder, takes, own_pooling)
    in_use = set(map(id, encoder.state_dict(keep_vars=True).values()))
    needed = {key for key, each in model.state_dict(keep_vars=True).items() if id(each) in in_use}
    if keys := sorted(key for key in lacking & needed if "mask_token" not in key):
        raise DubitoError(
            f"The backbone {files[0]} has no weights for {listed(keys, 3)}. Use another."
        )
    return encoder.to(device)
