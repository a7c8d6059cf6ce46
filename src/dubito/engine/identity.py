"""Hashes of all that decides a run's result, by which a checkpoint knows its run."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.dictionary import Entry
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.tensor_batch import TensorBatch
from dubito.engine.own_optimizer import settings_of
from dubito.engine.runner import tensors_of
from dubito.storage import archive
from dubito.storage.identity import describe, tag_of

ONLY_IF_USED = (
    "loss", "your own optimizer", "accumulate", "soft labels", "sampler", "augment for masks"
)  # fmt: skip
"""Entries that other runs lack, so that those keep the identity that they have in older files."""


def identity_of(plan: Plan, data: Data) -> dict[str, str]:
    """Everything that decides a run's result, under the names that a user knows."""
    module = plan.architecture.build(plan.seeds[0])
    # Trainable weights may be drawn differently by another version of torch, and the file
    # replaces them; frozen ones it does not hold.
    frozen = [parameter for parameter in module.parameters() if not parameter.requires_grad]
    layout = {name: tuple(tensor.shape) for name, tensor in tensors_of(module).items()}
    layers = [(tag_of(type(part)), _numbers(part)) for part in module.modules()]
    settings: dict[str, Any] = {
        "data": [_fingerprint(rows) for rows in (data.train, data.validation) if rows],
        "sample_weight": [rows.info.weight for rows in (data.train, data.validation) if rows],
        "targets": plan.training_head,
        "net": (plan.architecture, layers, layout, frozen),
        "members or random_state": plan.seeds,
        "schedule": [round(plan.schedule(i / 1000), 9) for i in range(1000)],
        "mixed_precision": plan.runtime.mixed_precision,
        "method": (plan.loss, plan.penalty, plan.collectors, plan.row_weights),
        "method's settings": (plan.priors, plan.samples),
        "members' augmentations": plan.augments,
        **{name: getattr(plan, name) for name in ("epochs", "batch_size", "patience", "augment")},
        "optimizer": plan.optimizer.name,
        **{n: getattr(plan.optimizer, n) for n in ("lr", "weight_decay", "momentum", "clip")},
    }
    soft = [rows.info.soft_labels for rows in (data.train, data.validation) if rows]
    extras = (
        plan.own_loss,
        settings_of(plan, module, len(data.train)),
        plan.accumulate if plan.accumulate > 1 else None,
        [labels for labels in soft if labels is not None],
        [] if data.train.info.draws is None else [data.train.info.draws],
        plan.joint_augment,
    )
    settings |= {name: value for name, value in zip(ONLY_IF_USED, extras, strict=True) if value}
    return {name: archive.digest([], describe(value)) for name, value in settings.items()}


def _numbers(module: Any) -> list[float]:
    """Settings such as a dropout rate, which the shapes of the weights do not reveal."""
    return [value for _, value in sorted(vars(module).items()) if type(value) is float]


def _fingerprint(rows: Rows) -> str:
    """A hash that changes when any value does."""

    def tensors() -> Iterator[Tensor]:
        for x, y in rows.chunks(1024):
            yield _row_bytes(x, rows.spec.entries) if isinstance(x, TensorBatch) else x
            yield y

    return archive.digest(tensors())


def _row_bytes(batch: TensorBatch, usual: tuple[Entry, ...]) -> Tensor:
    """A dictionary as format 1 hashes it: each row's bytes, after its layout if that is unusual."""
    parts = [x.reshape(len(x), -1).view(torch.int8) for x in batch.entries.values()]
    layout = tuple(
        (key, str(x.dtype).removeprefix("torch."), tuple(x.shape[1:]))
        for key, x in batch.entries.items()
    )
    if layout != usual:
        header = json.dumps(layout).encode()
        width = len(header) + 1 + sum(part.shape[1] for part in parts)
        header += b" \n" if width == np.dtype(list(usual)).itemsize else b"\n"
        parts.insert(0, torch.tensor(list(header), dtype=torch.int8).expand(len(batch), -1))
    return torch.cat(parts, 1)
