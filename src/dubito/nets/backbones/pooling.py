"""From a network's outputs to one vector a row, as its makers take it.

The plain rule of older files takes an image's first token, and one pooling of a text's tokens.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.recording import is_exporting
from dubito.errors import DubitoError, listed
from dubito.nets.backbones.base import IMAGES, PADDING, Encoder
from dubito.nets.backbones.files import settings_in

# From hidden states (rows, tokens, width) and a mask (rows, tokens, 1). sentence-transformers
# joins several in this order.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda hidden, mask: hidden[:, 0],
    "max": lambda hidden, mask: (hidden - 1e9 * (1 - mask)).amax(1),
    "mean": lambda hidden, mask: (hidden * mask).sum(1) / mask.sum(1).clamp(min=1),
    "mean_sqrt_len": lambda hidden, mask: (hidden * mask).sum(1) / mask.sum(1).clamp(min=1).sqrt(),
    "weightedmean": lambda hidden, mask: _POOLINGS["mean"](hidden, mask * mask.cumsum(1)),
    "last": lambda hidden, mask: (hidden * mask * (mask.cumsum(1) == mask.sum(1, True))).sum(1),
}
_POOLER = "pooler"


def as_encoder(model: Any, folder: Path, takes: str, own_pooling: bool | None) -> Encoder:
    """The part of a model of `transformers` that reads such items, with its pooling."""
    part = getattr(model, "vision_model" if takes == IMAGES else "text_model", model)
    if takes == IMAGES:
        if hasattr(part.config, "mask_ratio"):  # It would hide patches at random, as in training.
            part.config.mask_ratio = 0.0
        return Encoder(part, partial(_run_on_pixels, takes_first_token(part, own_pooling)))
    if getattr(part.config, "is_encoder_decoder", False) or hasattr(part, "decoder"):
        part = part.get_encoder()
    stated = _stated(folder)
    if not own_pooling:
        named = [*stated, "mean"]
        stated = [next(k for each in named for k in ("mean", "cls", "max", "last") if k in each)]
    elif unknown := {*stated} - _POOLINGS.keys():
        raise DubitoError(f"The backbone in {folder} pools by {listed(unknown)}. Use another.")
    # A tower that was trained to match images has one token for that.
    is_tower = part is getattr(model, "text_model", None) or "text_model" in part.config.model_type
    return Encoder(part, partial(_run_on_tokens, stated or [_POOLER if is_tower else "mean"]))


def takes_first_token(net: nn.Module, own_pooling: bool | None) -> bool:
    """Whether the first of an image's tokens stands for the whole, as a class token does."""
    names = (name for name, _ in net.named_parameters())
    return not own_pooling or any("cls" in name or "class_" in name for name in names)


def pooled_features(returned: Any, first_token: bool) -> Tensor:
    """(rows, width) from what a network returns."""
    if getattr(returned, "pooler_output", None) is not None:
        return returned.pooler_output.flatten(1)
    hidden = getattr(returned, "last_hidden_state", returned)
    if not isinstance(hidden, Tensor) or hidden.ndim not in (2, 3, 4):
        raise DubitoError(
            f"The backbone returned a {type(returned).__name__} that holds no features. Make it "
            "return a tensor, (rows, features)."
        )
    if hidden.ndim == 3:
        return hidden[:, 0] if first_token else hidden.mean(1)
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden


def _stated(folder: Path) -> list[str]:
    """The poolings that a model of sentence-transformers names, in either of its notations."""
    settings = settings_in(folder, "*_Pooling/config.json")
    named = settings.get("pooling_mode") or []
    flagged = [key for key, on in settings.items() if on is True and key.startswith("pooling_mode")]

    def short(name: str) -> str:
        return name.removeprefix("pooling_mode_").partition("token")[0].rstrip("_")

    order = {name: place for place, name in enumerate(_POOLINGS)}
    in_order = sorted(map(short, flagged), key=lambda name: order.get(name, 0))
    return [*map(short, [named] if isinstance(named, str) else named)] or in_order


def _run_on_pixels(first_token: bool, model: Any, x: Tensor) -> Tensor:
    given = {"pixel_values": x.to(model.dtype)}
    if "noise" in inspect.signature(model.forward).parameters:  # Or it would shuffle its patches.
        patches = torch.arange(model.embeddings.patch_embeddings.num_patches, device=x.device)
        given["noise"] = patches.float().expand(x.shape[0], -1)
    return pooled_features(model(**given), first_token).float()


def _run_on_tokens(poolings: list[str], model: Any, x: Tensor) -> Tensor:
    # SigLIP was trained on texts of one length, with the padding in plain sight.
    unmasked = poolings == [_POOLER] and "siglip" in model.config.model_type
    if unmasked:
        x = F.pad(x, (0, model.config.max_position_embeddings - x.shape[1]), value=PADDING)
    elif not is_exporting():
        x = x[:, : max(int((x != PADDING).sum(1).max()), 1)]
    mask = (x != PADDING).long()
    # RoBERTa and its kin count positions by the token that pads.
    ids = x.masked_fill(x == PADDING, getattr(model.config, "pad_token_id", None) or 0)
    returned = model(input_ids=ids, attention_mask=None if unmasked else mask)
    if poolings == [_POOLER]:
        return pooled_features(returned, first_token=True).float()
    hidden, mask = returned.last_hidden_state.float(), mask[:, :, None].float()
    return torch.cat([_POOLINGS[name](hidden, mask) for name in poolings], 1)


def described(layers: Sequence[Tensor], mask: Tensor | None) -> Tensor:
    """The means of two layers over a row's tokens or pixels, each of length 1.

    A fine-tuned classifier's last layer keeps little but its classes, so earlier ones say what a
    row is about.
    """
    found = []
    for layer in (layers[len(layers) // 3], layers[2 * len(layers) // 3]):
        layer = layer.float().flatten(2).mT if layer.ndim == 4 else layer.float()
        if mask is not None and mask.shape == layer.shape[:2]:
            layer = layer * mask[:, :, None]
        found.append(F.normalize(layer.sum(1)))
    return torch.cat(found, 1)
