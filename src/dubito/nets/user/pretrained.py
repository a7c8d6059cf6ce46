"""Which weights of a user's module came from `from_pretrained`, and which of its heads are new."""

import math
from collections.abc import Iterator

from torch import nn


def pretrained_models(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost models of `transformers` in it that were loaded from somewhere."""
    if getattr(module, "name_or_path", None) and hasattr(module, "base_model"):
        yield module
        return
    for part in module.children():
        yield from pretrained_models(part)


def new_heads(module: nn.Module) -> list[nn.Linear]:
    """Beside a pretrained model's body, the linear layers that look as they do before training."""
    bodies = [model.get_submodule(_body(model)) for model in pretrained_models(module)]
    inside = {layer for body in bodies for layer in body.modules()}
    return [
        layer
        for layer in (module.modules() if bodies else ())
        if type(layer) is nn.Linear and layer not in inside and _is_untrained(layer)
    ]


def pretrained_layers(module: nn.Module) -> set[nn.Module]:
    """Those that must keep their weights when the rest are drawn anew."""
    inside = {layer for model in pretrained_models(module) for layer in model.modules()}
    return inside - set(new_heads(module))


def _body(model: nn.Module) -> str:
    prefix = str(getattr(model, "base_model_prefix", ""))
    return prefix if prefix and hasattr(model, prefix) else ""


def _is_untrained(layer: nn.Linear) -> bool:
    """transformers starts a bias at zero, and torch every weight within a bound."""
    if not layer.weight.requires_grad:
        return False
    if layer.bias is not None and not layer.bias.any():
        return True
    bound = 1 / math.sqrt(layer.in_features)
    # Weights that started smaller may stay within that bound through training.
    return 0.9 * bound < float(layer.weight.detach().abs().max()) <= bound
