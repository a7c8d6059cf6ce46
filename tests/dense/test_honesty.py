import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scenes import scene_files, scenes, tagged
from test_privacy import holds, numbers_in
from tiny_backbones import STRANGE

import dubito
from dubito import DubitoError


def coverage_by_class(sets, y):
    return np.array([sets[..., label][y == label].mean() for label in range(3)])


@pytest.fixture(scope="module")
def noisy(segmenter):
    """Calibrated on images so noisy that the rare class is mostly missed."""
    return dubito.wrap(segmenter.modules()[0], "classification").calibrate(
        *scenes(150, 1, noise=400)
    )


def test_the_default_sets_hold_within_each_class(noisy):
    X, y = scenes(200, 2, noise=400)
    assert_allclose(coverage_by_class(noisy.predict_set(X), y), 0.9, atol=0.03)
    assert coverage_by_class(noisy.predict_set(X, by_class=False), y).min() < 0.8


def test_the_pixels_of_a_few_images_are_little_evidence(segmenter):
    few = dubito.wrap(segmenter.modules()[0], "classification").calibrate(*scenes(3, 1, (48, 64)))
    X, y = scenes(20, 2, (48, 64))
    assert coverage_by_class(few.predict_set(X), y).min() > 0.99


def test_dark_images_are_unfamiliar_and_raise_an_alarm(segmenter):
    X, y = scenes(100, 2)
    assert segmenter.unfamiliar(X).mean() < 0.06
    assert segmenter.unfamiliar(X / 4).mean() > 0.9
    assert not dubito.monitor(segmenter, X, y).alarms
    assert dubito.monitor(segmenter, X / 4).alarms


def test_the_estimate_is_of_the_share_of_right_pixels(noisy):
    X, y = scenes(100, 2, noise=400)
    found, true = noisy.estimate(X).loc["accuracy"], (noisy.predict(X) == y)[y != 255].mean()
    assert abs(found["estimate"] - true) < 0.03
    assert found["lower"] < true < found["upper"]


def test_calibrating_on_the_training_images_is_refused(segmenter):
    with pytest.raises(DubitoError, match="train"):
        segmenter.calibrate(*scenes(200))


@pytest.mark.parametrize("ask", ["explain", "adapt"])
def test_what_needs_one_answer_for_a_row_says_so(segmenter, ask):
    with pytest.raises(DubitoError, match="pixel"):
        getattr(segmenter, ask)(scenes(40, 2)[0])


def test_files_hold_no_image_and_predict_as_before(segmenter, tagger, photos, tmp_path):
    images, _, default = photos
    pixels = np.stack([np.asarray(Image.open(path))[0, :6, 0] for path in images])
    for model, X, rows in [
        (segmenter, scenes(3)[0], scenes(200)[0].reshape(200, -1)),
        (default, images[:2], pixels),
        (tagger, tagged(3)[0], None),
    ]:
        model.save(path := tmp_path / "model.dubito")
        loaded = dubito.load(path)
        for ask in ("predict_proba", "predict_set", "unfamiliar"):
            for found, expected in zip(
                getattr(loaded, ask)(X), getattr(model, ask)(X), strict=True
            ):
                assert_array_equal(found, expected)
        assert rows is None or not holds(numbers_in(path), rows)


def test_the_report_keeps_words_and_tags_as_text(tagger, tmp_path):
    sentences, tags = tagged(12, 1)
    sentences = [["<script>alert(1)</script>", *words[1:]] for words in sentences]
    dubito.evaluate(tagger, sentences, tags).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>alert" not in page
    assert "F1" in page


def test_corruptions_are_scored_and_turns_are_refused(segmenter):
    X, y = scenes(10, 1, noise=20)
    found = dubito.evaluate(segmenter, X, y, shifts=["gaussian_noise(levels=[5])"]).to_frame()
    assert found["nll"].iloc[1] > found["nll"].iloc[0]
    with pytest.raises(DubitoError, match="cannot be scored with masks"):
        dubito.evaluate(segmenter, X, y, shifts=["rotation"])


def test_sentences_are_monitored_by_their_share_of_right_words(tagger):
    sentences, tags = tagged(100, 1)
    assert not dubito.monitor(tagger, sentences, tags).alarms
    assert dubito.monitor(tagger, [STRANGE[: 2 + row % 4] for row in range(100)]).alarms


def test_a_change_of_light_shows_through_a_backbone(photos, tmp_path):
    images = [Image.open(path) for path in scene_files(tmp_path, 20, 1)[0]]
    dark = [image.point(lambda value: value // 2) for image in images]
    assert photos[2].unfamiliar(images).mean() <= 0.15
    assert photos[2].unfamiliar(dark).all()
    assert photos[2].drift(dark)["drifted"]["colours (distance from training)"]
