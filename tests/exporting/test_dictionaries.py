import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import dubito

RNG = np.random.default_rng(0)


def rows(count, length):
    mask = np.arange(length) < RNG.integers(1, length + 1, (count, 1))
    ids, age = RNG.integers(20, size=(count, length)), RNG.normal(size=count).astype(np.float32)
    return {
        "text": ids,
        "mask": mask,
        "age": age,
        "unused": np.ones((count, length, 2), np.float32),
    }


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(20, 4), nn.Linear(5, 2)

    def forward(self, text, mask, age, unused):
        text = (self.words(text) * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(torch.cat([text, age[:, None]], 1))


class Flat(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(20, 2), nn.Linear(12, 2)

    def forward(self, batch):
        return self.head(
            self.words(batch["text"] * batch["mask"]).flatten(1) + batch["age"][:, None]
        )


@pytest.mark.parametrize(
    ("net", "length", "wrapped"), [(Pooled, 9, 0), (Flat, 6, 0), (Pooled, 2, 1)]
)
def test_each_entry_is_an_input_of_any_length_that_the_module_takes(tmp_path, net, length, wrapped):
    X, new = rows(150, 6), rows(7, length)
    if wrapped:
        clf = dubito.wrap([net(), net()], "classification").calibrate(X, (X["age"] > 0) * 1)
    else:
        clf = dubito.Classifier(net, "temperature(ensemble(members=2))", epochs=1)
        clf.fit(X, X["age"] > 0)
    dubito.export(clf, tmp_path / "model.onnx", example=X if wrapped else None)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [each.name for each in session.get_inputs()] == ["text", "mask", "age", "unused"]
    probs, epistemic, flags = session.run(["probabilities", "epistemic", "unfamiliar"], new)
    p = clf.predict_dist(new)
    np.testing.assert_allclose(probs, p.probs, atol=1e-5)
    np.testing.assert_allclose(epistemic, p.epistemic, atol=1e-5)
    np.testing.assert_array_equal(flags, clf.unfamiliar(new))
