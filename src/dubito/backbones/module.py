"""A user's own module as a backbone."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from dubito.backbones import hub
from dubito.backbones.base import ARRAYS, TEXTS, Encoder, NetworkBackbone, pooled_features
from dubito.backbones.files import locate
from dubito.engine.execution import explained
from dubito.engine.runner import tensors_of
from dubito.errors import DubitoError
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
    def of(cls, module: nn.Module, takes: str, sample: Any) -> Self:
        found = cls(takes, 0, _digest(module), type(module).__name__, copy.deepcopy(module).cpu())
        return replace(found, width=found.features([sample] * 2, torch.device("cpu")).shape[1])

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
        return cls(**stored, module=copy.deepcopy(module).cpu())

    def __str__(self) -> str:
        return self.label

    def preprocess(self, items: Sequence[Any]) -> Tensor:
        if self._folder:
            return (hub.tokens if self.takes == TEXTS else hub.pixels)(self._processor, items)
        if self.takes == TEXTS:
            raise DubitoError(
                f"{self} reads its texts itself, so it cannot be adapted or exported. Give the "
                "backbone by its name or its folder."
            )
        arrays = [_fitted(item) if isinstance(item, Image.Image) else item for item in items]
        x = torch.from_numpy(np.stack(arrays))
        return x.float() if x.is_floating_point() else x

    def longest(self) -> int:
        return self._processor.model_max_length

    @torch.inference_mode(False)
    def encoder(self, device: torch.device) -> Encoder:
        with taking_turns():
            if device not in self._encoders:
                net = self.module if device.type == "cpu" else copy.deepcopy(self.module).to(device)
                self._encoders[device] = (
                    hub.as_encoder(net.base_model, self._folder, self.takes)
                    if self._folder
                    else Encoder(net, _run)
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
        return pooled_features(torch.as_tensor(found)).float().cpu()

    @cached_property
    def _folder(self) -> Any:
        """Where a model from `transformers` came from."""
        name = getattr(self.module, "name_or_path", None)
        return locate(name)[0] if name and self.takes != ARRAYS else None

    @cached_property
    def _processor(self) -> Any:
        return hub.read_processor(self._folder, self.takes)

    @cached_property
    def _encoders(self) -> dict[torch.device, Encoder]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out what is cached, which holds locks."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _digest(module: nn.Module) -> str:
    return digest(tensors_of(module).values())


def _run(net: nn.Module, x: Tensor) -> Tensor:
    floats = (p.dtype for p in net.parameters() if p.is_floating_point())
    with explained(x):
        returned = net(x.to(next(floats, x.dtype)) if x.is_floating_point() else x)
    return pooled_features(returned).float()


def _fitted(image: Image.Image) -> np.ndarray:
    square = ImageOps.fit(image.convert("RGB"), (_SIDE, _SIDE))
    return np.asarray(square, np.float32).transpose(2, 0, 1) / 255
