import numpy as np
import pytest
from numpy.testing import assert_allclose

from dubito import Classifier, DubitoError

SETTINGS = {"net": "mlp(hidden=[8])", "epochs": 2, "device": "cpu"}


def test_the_members_are_one_networks_answers_for_the_views(digits):
    X, y = digits.X_train[:100], digits.y_train[:100]
    single = Classifier(method="single", augment="flip", **SETTINGS).fit(X, y)
    viewed = Classifier(method="test-time-augmentation", augment="flip", **SETTINGS).fit(X, y)
    assert viewed.method_ == "test-time-augmentation(augmentations=[flip])"
    plain, mirrored = single.predict_proba(X), single.predict_proba(X[..., ::-1].copy())
    members = np.exp(viewed.predict_dist(X).member_log_probs)
    flipped = [not np.allclose(member, plain) for member in members]
    assert (flipped[0], any(flipped)) == (False, True)
    assert_allclose(members, [mirrored if each else plain for each in flipped], atol=1e-6)
    assert viewed.dubito_model_.held_out[0].prediction.members == 16


def test_no_view_depends_on_the_batch(digits):
    X, y = digits.X_train[:100], digits.y_train[:100]
    every = "[crop-flip, zoom, blur, contrast, erase, noise]"
    model = Classifier(method=f"test-time-augmentation(augmentations={every})", **SETTINGS)
    assert_allclose(model.fit(X, y).predict_proba(X)[7:8], model.predict_proba(X[7:8]), atol=1e-6)


def test_an_image_augmentation_on_a_table_is_refused(blobs):
    with pytest.raises(DubitoError, match="zoom is for images"):
        Classifier(method="test-time-augmentation(augmentations=zoom)").fit(*blobs)
