"""A user's own module as a backbone."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from dubito.engine.execution import explained
from dubito.engine.runner import tensors_of
from dubito.errors import DubitoError
from dubito.nets.backbones import preprocessing
from dubito.nets.backbones.base import ARRAYS, TEXTS, Encoder, NetworkBackbone
from dubito.nets.backbones.files import locate
from dubito.nets.backbones.pooling import as_encoder, pooled_features, takes_first_token
from dubito.process import taking_turns
from dubito.storage.archive import digest
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import UNSTORED

_SIDE = 224


@checkpoint_tag("ModuleBackbone")
@dataclass(frozen=True, eq=False)
class ModuleBackbone(NetworkBackbone, kind="module-backbone", holds_rows=False):
    """A model from `transformers` keeps its own preprocessing. Any other module gets arrays as
    they are, image files as 224×224 floats from 0 to 1, and texts as a list.
    """

    label: str
    module: Any = field(metadata=UNSTORED)
    """A private copy."""

    @classmethod
    def of(cls, module: nn.Module, takes: str, sample: Any, own_pooling: bool = True) -> Self:
        label, own = type(module).__name__, copy.deepcopy(module).cpu()
        found = cls(takes, 0, _digest(module), label, own, own_pooling=own_pooling)
        if found._folder:
            fingerprint = preprocessing.fingerprint_of(found._processor, takes)
            found = replace(found, fingerprint=fingerprint)
        return found.tried_on(sample[:200] if takes == TEXTS else sample)

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        if not isinstance(module := supplied.get("backbone"), nn.Module):
            raise DubitoError(
                f"This model's backbone is your own module ({stored['label']}), and a model file "
                "holds no code. Load it with dubito.load(path, backbone=...), giving that module."
            )
        if _digest(module) != stored["digest"]:
            raise DubitoError(
                f"This backbone has other weights than the {stored['label']} that the model was "
                "trained on. Pass the original, or fit again."
            )
        found = cls(**stored, module=copy.deepcopy(module).cpu())
        if found.fingerprint and not found._folder:
            raise DubitoError(
                f"This {found} does not say where it came from, and so where its preprocessing "
                "is. Load it with from_pretrained."
            )
        if found._folder:
            processor = found._processor
            if found.fingerprint:
                preprocessing.check_fingerprint(
                    processor, found.takes, found.fingerprint, str(found)
                )
        return found

    def __str__(self) -> str:
        return self.label

    def preprocess(self, items: Sequence[Any]) -> Tensor:
        if self._folder:
            read = preprocessing.tokens if self.takes == TEXTS else preprocessing.pixels
            return read(self._processor, items)
        if self.takes == TEXTS:
            raise DubitoError(
                f"{self} reads its texts itself, so it cannot be adapted or exported. Give the "
                "backbone by its name or its folder."
            )
        arrays = [_fitted(item) if isinstance(item, Image.Image) else item for item in items]
        x = torch.from_numpy(np.stack(arrays))
        return x.float() if x.is_floating_point() else x

    def part_read(self, text: str) -> str:
        return preprocessing.tokenised_part(self._processor, text) if self._folder else text

    def longest(self) -> int:
        return self._processor.model_max_length

    @torch.inference_mode(False)
    def encoder(self, device: torch.device) -> Encoder:
        with taking_turns():
            if device not in self._encoders:
                net = self.module if device.type == "cpu" else copy.deepcopy(self.module).to(device)
                # Of an array's steps, its module's maker may mean the first.
                first_token = self.takes == ARRAYS or takes_first_token(net, self.own_pooling)
                self._encoders[device] = (
                    as_encoder(net.base_model, self._folder, self.takes, self.own_pooling)
                    if self._folder
                    else Encoder(net, partial(_run, first_token))
                )
            return self._encoders[device]

    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        if self.takes != TEXTS or self._folder:
            return super().features(items, device)
        encoder = self.encoder(device)
        with encoder.lock, torch.no_grad():
            # sentence-transformers' models take texts in `encode`.
            try:
                found = getattr(encoder.net, "encode", encoder.net)(list(items))
            except (AttributeError, TypeError) as error:
                raise DubitoError(
                    f"The backbone {self} fails on a list of texts ({error}). Make it take one, "
                    "or give a model of transformers by its folder, which has the tokenizer."
                ) from error
        return pooled_features(torch.as_tensor(found), first_token=True).float().cpu()

    @cached_property
    def _folder(self) -> Any:
        """Where a model from `transformers` came from."""
        name = getattr(self.module, "name_or_path", None)
        if not name or self.takes == ARRAYS:
            return None
        return locate(name, getattr(self.module.config, "_commit_hash", None) or "")[0]

    @cached_property
    def _processor(self) -> Any:
        return preprocessing.read_processor(self._folder, self.takes)

    @cached_property
    def _encoders(self) -> dict[torch.device, Encoder]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out what is cached, which holds locks."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _digest(module: nn.Module) -> str:
    return digest(tensors_of(module).values())


def _run(first_token: bool, net: nn.Module, x: Tensor) -> Tensor:
    floats = (p.dtype for p in net.parameters() if p.is_floating_point())
    with explained(x):
        returned = net(x.to(next(floats, x.dtype)) if x.is_floating_point() else x)
    return pooled_features(returned, first_token).float()


def _fitted(image: Image.Image) -> np.ndarray:
    square = ImageOps.fit(image.convert("RGB"), (_SIDE, _SIDE))
    return np.asarray(square, np.float32).transpose(2, 0, 1) / 255
