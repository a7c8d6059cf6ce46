"""Two other ways to share weights, on the plain CNN: MIMO, and experts on a shared trunk.

    python benchmarks/experts.py --data-dir DATA --out DIR [--tuning] [DESIGN ...]

DIR is that of sharing.py, whose `shared-trunk` model the experts start from. Each design is one
module, which in training returns the negative of its loss for each class.
"""

import argparse
import copy
import math
from functools import partial

import numpy as np
import torch
from cases import PlainCNN
from sharing import RECIPE, images, parser, scores, trained
from torch import Tensor, nn
from torch.nn import functional as F

import dubito

# Where `shared-trunk` cuts the plain CNN, and the channels there.
CUT, CHANNELS = 11, 64
FURTHER = RECIPE | {"epochs": 5, "lr": 0.02}
BALANCE = 0.1


class MIMO(PlainCNN):
    """Havasi et al. 2021: one network takes several images at once, and answers for each."""

    def __init__(self, members: int) -> None:
        super().__init__(10 * members)
        self[0], self.members = nn.Conv2d(3 * members, 32, 3, padding=1, bias=False), members

    def forward(self, x: Tensor) -> Tensor:
        order = torch.randperm if self.training else torch.arange
        orders = [order(len(x)) for _ in range(self.members)]
        logits = super().forward(torch.cat([x[each] for each in orders], 1)).split(10, 1)
        pairs = zip(logits, orders, strict=True)
        logs = torch.stack([own[each.argsort()].log_softmax(1) for own, each in pairs])
        return logs.mean(0) if self.training else logs.logsumexp(0) - math.log(self.members)


class Experts(nn.Module):
    """A gate on the trunk's features chooses so many heads for a row, and only those run.

    With `own_loss` each chosen head learns from its own loss, and the mixture's trains the gate
    alone. With no `gate` the heads are chosen at random, and weigh the same.
    """

    def __init__(
        self, members: list[nn.Module], experts: int, chosen: int, gate: bool, own_loss: bool
    ) -> None:
        super().__init__()
        parts = [[*member.children()] for member in members]
        self.trunk = nn.Sequential(*parts[0][:CUT])
        heads = (nn.Sequential(*parts[place % len(parts)][CUT:]) for place in range(experts))
        self.heads, self.chosen, self.own_loss = (
            nn.ModuleList(map(copy.deepcopy, heads)),
            chosen,
            own_loss,
        )
        self.gate = (
            nn.Sequential(nn.BatchNorm1d(CHANNELS), nn.Linear(CHANNELS, experts)) if gate else None
        )

    def forward(self, x: Tensor) -> Tensor:
        features, count = self.trunk(x.to(memory_format=torch.channels_last)), len(self.heads)
        if self.gate:
            logits = self.gate(features.detach().mean((2, 3)))
        else:
            logits = 1e-3 * torch.rand(len(x), count)
        leading, places = logits.topk(self.chosen)
        logs = features.new_zeros(len(x), self.chosen, 10)
        for place, head in enumerate(self.heads):
            rows, ranks = (places == place).nonzero().T
            if len(rows):
                logs[rows, ranks] = head(features[rows]).log_softmax(1)
        weights = leading.log_softmax(1)[..., None]
        if not self.training:
            return (weights + logs).logsumexp(1)
        load = F.one_hot(places, count).float().mean((0, 1))
        imbalance = BALANCE * count * (load * logits.softmax(1).mean(0)).sum()
        if self.own_loss:
            return logs.mean(1) + (weights + logs.detach()).logsumexp(1) - imbalance
        return (weights + logs).logsumexp(1) - imbalance


MIXTURES = {
    "5 of 5, no gate": (5, 5, False, True),
    "5 of 5, the mixture's loss": (5, 5, True, False),
    "5 of 5, their own losses": (5, 5, True, True),
    "2 of 5, no gate": (5, 2, False, True),
    "2 of 5, their own losses": (5, 2, True, True),
    "2 of 20, their own losses": (20, 2, True, True),
}
MIMOS = {"MIMO of 2": 2}


def loss(outputs: Tensor, y: Tensor) -> Tensor:
    return F.nll_loss(outputs, y, reduction="none")


def fitted(given: argparse.Namespace, design: str) -> dubito.Classifier:
    usual = {"method": "single", "loss": loss, "execution": "loop"}
    if design in MIMOS:
        model = dubito.Classifier(partial(MIMO, MIMOS[design]), **usual | RECIPE)
    else:
        torch.manual_seed(0)
        start = Experts(trained(given, "shared-trunk", 0)[0].modules(), *MIXTURES[design])
        model = dubito.Classifier(start.train(), pretrained=True, **usual | FURTHER)
    return model.fit(*images(given.data_dir, given.tuning)["train"])


if __name__ == "__main__":
    given = parser(__doc__, [*MIXTURES, *MIMOS]).parse_args()
    data = images(given.data_dir, given.tuning)
    for design in given.methods:
        file = given.out / f"{design}{'.tuning' if given.tuning else ''}.npz"
        if not file.exists():
            model, parts = fitted(given, design), data.keys() - {"train"}
            np.savez(file, **{n: model.predict_dist(data[n][0]).member_log_probs for n in parts})
        cells = (f"{score:.3f}" for score in scores(dict(np.load(file)), data))
        print(f"| {design} | {' | '.join(cells)} |", flush=True)
