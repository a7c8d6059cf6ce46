"""A training set-up moves into dubito, logs to TensorBoard, and its members move out again.

It needs `pip install tensorboard`. Afterwards, run: tensorboard --logdir runs/own-training
"""

import torch
from torch import nn

import dubito


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU())
        self.head = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(x))


def make_optimizer(module: Net) -> torch.optim.Optimizer:
    body = {"params": module.body.parameters(), "weight_decay": 0.05}
    head = {"params": module.head.parameters(), "lr": 0.02}
    return torch.optim.AdamW([body, head], lr=0.01, weight_decay=0)


def good_enough(event) -> bool:
    return event.metrics["validation_loss"].max() < 0.45


def main(writer) -> None:
    def log(event) -> None:
        for name, values in event.metrics.items():
            for member, value in enumerate(values):
                writer.add_scalar(f"{name}/member {member}", value, event.epoch)

    X, y, X_test, y_test = dubito.load_dataset("digits")
    clf = dubito.Classifier(
        Net,
        "ensemble",
        loss=nn.CrossEntropyLoss(label_smoothing=0.05, reduction="none"),
        optimizer=make_optimizer,
        batch_size=32,
        accumulate=2,
        epochs=30,
        callbacks=[log, good_enough],
    ).fit(X, y)
    print(f"Stopped after {clf.history_['loss'].shape[1]} epochs. {clf.execution_}")

    with torch.no_grad():
        probs = torch.stack([module(torch.tensor(X_test)).softmax(1) for module in clf.modules()])
    plain = (probs.mean(0).argmax(1).numpy() == y_test).mean()
    print(f"Accuracy: {clf.score(X_test, y_test):.3f} in dubito, {plain:.3f} from the modules.")


if __name__ == "__main__":
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("runs/own-training") as tensorboard:
        main(tensorboard)
