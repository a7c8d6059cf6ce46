"""Time one contender on one case, in a process of its own, and print the result as JSON.

Each contender trains with Adam at 1e-3 and returns a function that predicts.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cases import CASES, Case
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

MEMBERS = 5
Predict = Callable[[Tensor], Any]


def loader(case: Case, x: Tensor, y: Tensor) -> DataLoader:
    return DataLoader(TensorDataset(x, y), case.batch, shuffle=True)


def in_batches(case: Case, predict: Predict) -> Predict:
    # Slices, not a DataLoader, and large ones for tables: the quickest simple way to predict.
    size = 4096 if len(case.shape) == 1 else case.batch
    return torch.no_grad()(lambda x: torch.cat([predict(part) for part in x.split(size)]))


def plain(case: Case, x: Tensor, y: Tensor) -> Predict:
    nets = [case.net() for _ in range(MEMBERS)]
    for net in nets:
        optimizer, batches = torch.optim.Adam(net.parameters(), 1e-3), loader(case, x, y)
        for _ in range(case.epochs):
            for inputs, targets in batches:
                optimizer.zero_grad()
                case.loss(net(inputs), targets).backward()
                optimizer.step()
        net.eval()
    finish = partial(torch.softmax, dim=-1) if case.classes else nn.Identity()
    return in_batches(case, lambda x: torch.stack([finish(net(x)) for net in nets]).mean(0))


def ours(case: Case, x: Tensor, y: Tensor, **settings: Any) -> Predict:
    import dubito

    kind = dubito.Classifier if case.classes else dubito.Regressor
    settings = {"method": f"ensemble(members={MEMBERS})", "device": "cpu", **settings}
    model = kind(case.net, epochs=case.epochs, batch_size=case.batch, validation=0, **settings)
    model.fit(x, y)
    return model.predict_proba if case.classes else model.predict


def torchensemble(case: Case, x: Tensor, y: Tensor) -> Predict:
    from torchensemble import VotingClassifier, VotingRegressor

    kind = VotingClassifier if case.classes else VotingRegressor
    model = kind(estimator=case.net(), n_estimators=MEMBERS, cuda=False)
    model.set_optimizer("Adam", lr=1e-3)
    model.set_criterion(case.loss)
    model.fit(loader(case, x, y), epochs=case.epochs, log_interval=10**9, save_model=False)
    return in_batches(case, model.eval())


def torch_uncertainty(case: Case, x: Tensor, y: Tensor) -> Predict:
    from torch_uncertainty import TUTrainer
    from torch_uncertainty.methods import deep_ensembles
    from torch_uncertainty.routines import ClassificationRoutine, RegressionRoutine
    from torch_uncertainty.transforms import RepeatTarget

    model = deep_ensembles([case.net() for _ in range(MEMBERS)])
    routine = (ClassificationRoutine if case.classes else RegressionRoutine)(
        model,
        case.classes or 2,
        loss=case.loss,
        is_ensemble=True,
        format_batch_fn=RepeatTarget(MEMBERS),
        optim_recipe=torch.optim.Adam(model.parameters(), 1e-3),
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = TUTrainer(
        accelerator="cpu", max_epochs=case.epochs, enable_checkpointing=False, **quiet
    )
    trainer.fit(routine, loader(case, x, y))
    model.eval()
    return in_batches(case, lambda x: model(x).unflatten(0, (MEMBERS, -1)).softmax(-1).mean(0))


CONTENDERS: dict[str, Callable[[Case, Tensor, Tensor], Predict]] = {
    "plain": plain,
    "dubito": ours,
    "dubito-single": partial(ours, method="single"),
    "torchensemble": torchensemble,
    "torch-uncertainty": torch_uncertainty,
}


def peak_mb() -> float:
    """The most memory that this process has held. Linux only; getrusage counts the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(contender: str, name: str) -> dict[str, float]:
    case, fit = CASES[name], CONTENDERS[contender]
    x, y = case.data(case.rows)
    # One step first, so that no contender is timed on its imports.
    fit(case._replace(epochs=1), x[: case.batch], y[: case.batch])
    start = time.perf_counter()
    predict = fit(case, x, y)
    fitted, peak = time.perf_counter(), peak_mb()
    new = case.data(case.rows * case.epochs * (1 if len(case.shape) > 1 else 4))[0]
    ready = time.perf_counter()
    predict(new)
    return {"fit": fitted - start, "predict": time.perf_counter() - ready, "peak": peak}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
