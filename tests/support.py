"""Helpers that several test files share."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import nn

import dubito
from dubito.core.input_spec import InputSpec
from dubito.core.rows import RowInfo, TensorRows
from dubito.engine.loop import train
from dubito.methods.registry import BUILT_IN
from dubito.methods.settings import Settings
from dubito.model.fitting import prepare
from dubito.storage.archive import digest
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

_FOLDERS = [str(Path(__file__).parent), str(Path(dubito.__file__).parents[1])]
ENV = {**os.environ, "PYTHONPATH": os.pathsep.join(_FOLDERS), "OMP_NUM_THREADS": "1"}
IMAGES_ONLY = ["augmix", "specialists"]
FOR_TABLES = [name for name in BUILT_IN if name not in IMAGES_ONLY]

# Each draw costs a trace, and six run the same code as fifty.
_DRAWS = dict.fromkeys(["mc-dropout", "concrete-dropout", "dropconnect"], "passes")
_DRAWS |= dict.fromkeys(["swag", "swag-diagonal", "swag-hessian", "variational"], "samples")
_DRAWS["test-time-augmentation"] = "views"


def with_few_draws(method):
    return f"{method}({_DRAWS[method]}=6)" if method in _DRAWS else method


class Small(nn.Sequential):
    def __init__(self, outputs=3):
        super().__init__(
            nn.Linear(4, 8, bias=False),
            nn.BatchNorm1d(8),
            nn.Tanh(),
            nn.Dropout(0.2),
            nn.Linear(8, outputs),
        )


def planned(X, y, members=3, **settings):
    """A plan and its data, as an estimator with these settings would make them."""
    kind = Gaussian if y.dtype.kind == "f" else Categorical
    settings = {"epochs": 3, "batch_size": 32, "validation": 0, "device": "cpu", **settings}
    fit = prepare(Settings(**settings), kind, X, y)
    return fit.plan.spawn(members), fit.data


def rows_of(x, y, **info):
    return TensorRows(x, y, InputSpec.of(x), RowInfo(**info))


def running(plan, **changes):
    return replace(plan, runtime=replace(plan.runtime, **changes))


def assert_same_weights(first, second, tolerance=1e-5):
    torch.testing.assert_close(first.weights, second.weights, atol=tolerance, rtol=tolerance)


def spread_penalty(step):
    """Pulls each member towards the others, through the others' gradients too."""
    outputs = step.everyone(step.outputs)
    return (outputs - outputs.mean(0)).square().mean((1, 2))


def kinds_of_run(X, y):
    """The outputs of members that are apart, coupled, fewer than the ranks, or a user's own."""
    outputs = {}
    for name, members, penalty in [
        ("apart", 3, None),
        ("tied", 3, spread_penalty),
        ("one", 1, None),
    ]:
        plan, data = planned(X, y, members, net=Small, validation=0.2, patience=1, lr=0.05)
        trained = train(replace(plan, penalty=penalty), data)
        outputs[name] = trained.outputs(data.train.x).contiguous()
    own = {
        "loss": nn.CrossEntropyLoss(label_smoothing=0.1, reduction="none"),
        "optimizer": lambda module: torch.optim.RMSprop(module.parameters(), 0.01),
        "callbacks": [lambda event: event.epoch == 2 and len(event.metrics["loss"]) == 3],
    }
    trained = train(*planned(X, y, net=Small, accumulate=2, **own))
    assert trained.run.curves["loss"].shape == (3, 2)
    outputs["own"] = trained.outputs(data.train.x).contiguous()
    return outputs


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENV, timeout=120, **options)


def rewrite(path, change):
    """Change the JSON text in a model file, and make its checksum true again."""
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {k: file.get_tensor(k) for k in sorted(file.keys())}
    header["content"] = change(header["content"])
    header["sha256"] = digest(tensors.values(), header["content"])
    Path(path).write_bytes(save(tensors, header))
