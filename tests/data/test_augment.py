import numpy as np
import pytest
import torch
from support import assert_same_weights, planned, running
from torch.nn import functional as F

from dubito import Classifier, DubitoError
from dubito.data.transforms.augment import crop_flip
from dubito.engine.loop import train


def test_each_image_is_a_window_of_the_padded_one_or_its_mirror():
    image = torch.arange(1.0, 2049).view(2, 32, 32)
    batch = crop_flip(image.expand(2000, -1, -1, -1), torch.Generator().manual_seed(0))
    padded = F.pad(image, [4] * 4)
    windows = [padded[:, top : top + 32, left : left + 32] for top in range(9) for left in range(9)]
    expected = {each.numpy().tobytes() for window in windows for each in (window, window.flip(-1))}
    assert {each.numpy().tobytes() for each in batch} == expected


def test_augmented_training_is_the_same_on_either_path(digits):
    X, y, settings = digits.X_train[:64], digits.y_train[:64], {"optimizer": "sgd", "lr": 0.05}
    plan, data = planned(X, y, augment="crop-flip", **settings)
    stacked = train(plan, data)
    assert_same_weights(stacked, train(running(plan, execution="loop"), data))
    plain = train(*planned(X, y, **settings))
    assert not np.allclose(stacked.outputs(data.train.x), plain.outputs(data.train.x), atol=1e-4)


def test_a_table_cannot_be_cropped(blobs):
    with pytest.raises(DubitoError, match="is for images"):
        Classifier(augment="crop").fit(*blobs)
