import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scenes import scenes, tagged
from stored_cases import interrupt
from support import with_few_draws
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import dubito
from dubito import Classifier, DubitoError
from dubito.data.dense.augment import joint
from dubito.data.transforms.augment import NAMED
from dubito.methods.registry import BUILT_IN

# They move pixels, gate whole rows, or need the curvature of one row's answer.
REFUSING = "augmix select shift-aware specialists distill blend moe gradient-diversity".split()
REFUSING += ["laplace", "swag-hessian"]


class Segmenter(nn.Sequential):
    def __init__(self, outputs=3):
        first = nn.Conv2d(3, 4, 3, padding=1, bias=False)
        super().__init__(first, nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, outputs, 1))


def quick(method="single", net=Segmenter, **settings):
    return Classifier(net, method, **{"epochs": 4, "lr": 0.05, "batch_size": 8} | settings)


@pytest.mark.parametrize("method", sorted(BUILT_IN.keys() - {"heads", *REFUSING}))
def test_every_method_learns_masks(method):
    X, y = scenes(10, 1, noise=20)
    model = quick(with_few_draws(method), augment="flip").fit(*scenes(40, noise=20))
    assert (model.predict(X) == y)[y != 255].mean() > 0.85
    assert np.isfinite(model.predict_dist(X).epistemic).all()


@pytest.mark.parametrize("method", REFUSING)
def test_the_others_say_that_they_cannot(method):
    with pytest.raises(DubitoError, match="needs one target for each row"):
        quick(method).fit(*scenes(20))


@pytest.mark.parametrize("method", ["augmented", "test-time-augmentation"])
def test_no_method_moves_an_image_from_its_mask(method):
    with pytest.raises(DubitoError, match="move the pixels"):
        quick(f"{method}(augmentations=[zoom])").fit(*scenes(20))


def test_stacked_members_equal_those_of_a_loop():
    X, y = scenes(30)
    each = (quick("ensemble(members=3)", execution=way).fit(X, y) for way in ("stacked", "loop"))
    assert_allclose(*(model.predict_dist(X).member_log_probs for model in each), atol=2e-3)


@pytest.mark.parametrize("name", NAMED)
def test_a_crop_or_a_flip_moves_the_mask_too(name):
    y = torch.randint(3, (20, 8, 8), generator=torch.Generator().manual_seed(0)).short()
    x, moved = joint(NAMED[name])(y[:, None] + 1.0, y, torch.Generator().manual_seed(0))
    assert not moved.equal(y)
    assert_array_equal(x[:, 0] - 1, moved)  # Padding is 0, and its target is ignored.


def test_a_members_own_flip_moves_the_mask_too():
    X, y = (np.ascontiguousarray(each.swapaxes(-1, -2)) for each in scenes(40, noise=20))
    model = quick(dubito.methods.BMA([quick(augment="flip")])).fit(X, y)
    assert (model.predict(X) == y)[y != 255].mean() > 0.95


def test_a_users_augment_must_take_the_masks():
    X, y = scenes(20)
    with pytest.raises(DubitoError, match="must move the targets too"):
        quick(augment=lambda x, generator: x).fit(X, y)
    turned = quick(augment=lambda x, y, generator: (x, y.where(y < 0, 2 - y)), epochs=8).fit(X, y)
    assert (turned.predict(X) == 2 - y)[y != 255].mean() > 0.5


def test_ignored_pixels_change_nothing_whatever_stands_for_them():
    X, y = scenes(20)
    usual, named = quick().fit(X, y), quick(ignore=7).fit(X, np.where(y == 255, 7, y))
    assert_array_equal(usual.classes_, [0, 1, 2])
    assert_array_equal(usual.predict_proba(X), named.predict_proba(X))


def test_masks_of_0_and_255_are_two_classes_with_one_logit():
    X, y = scenes(40, noise=20)
    y = np.where(y == 1, 255, 0)[:, 1:]
    model = quick(net=lambda: Segmenter(1)).fit(X[:, :, 1:], y)
    assert_array_equal(model.classes_, [0, 255])
    assert (model.predict(X[:, :, 1:]) == y).mean() > 0.95


@pytest.mark.parametrize("loader", [False, True])
def test_a_dataset_of_images_and_masks_gives_the_arrays_model(loader):
    X, y = scenes(24)
    pairs = TensorDataset(torch.from_numpy(X), torch.from_numpy(y).long())
    found = quick(validation=0).fit(DataLoader(pairs, 8) if loader else pairs)
    assert_allclose(
        found.predict_proba(X), quick(validation=0).fit(X, y).predict_proba(X), atol=1e-5
    )


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(reduction="none", ignore_index=255),
        lambda out, y: F.cross_entropy(out, y, reduction="none", ignore_index=255)[:, 1:].mean(
            (1, 2)
        ),
    ],
)
def test_a_users_cross_entropy_gives_the_usual_model(loss):
    X, y = scenes(24)
    assert_allclose(*(quick(loss=f).fit(X, y).predict_proba(X) for f in (loss, None)), atol=1e-3)


class TokenTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 3)

    def forward(self, ids):
        return self.words(ids)


def test_a_module_tags_tokens_and_minus_100_is_ignored():
    ids = np.random.default_rng(0).integers(10, size=(60, 7))
    y = np.where(ids == 0, -100, ids % 3)
    model = quick(net=TokenTagger, epochs=10).fit(ids, y)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(model.predict(ids)[ids > 0], y[ids > 0])


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path):
    X, y = scenes(24)
    interrupt(quick(augment="crop-flip"), X, y, tmp_path)
    resumed = quick(augment="crop-flip", checkpoint=tmp_path).fit(X, y)
    assert_array_equal(
        resumed.predict_proba(X), quick(augment="crop-flip").fit(X, y).predict_proba(X)
    )
    with pytest.raises(DubitoError, match="augment"):
        quick(augment="flip", checkpoint=tmp_path).fit(X, y)


def test_sentences_get_a_tag_and_a_set_for_each_word(tagger):
    sentences, tags = tagged(1000, 1)
    sets, truth = tagger.predict_set(sentences), np.concatenate(tags)
    assert [own.shape for own in sets] == [(len(words), 3) for words in sentences]
    assert (np.concatenate(tagger.predict(sentences)) == truth).mean() > 0.85
    for column, tag in enumerate(tagger.classes_):
        assert np.concatenate(sets)[truth == tag, column].mean() > 0.85


def test_a_split_word_has_one_answer_and_a_long_sentence_loses_none(tagger):
    sentences = [["we", "saw", "bread,soup!", "goal"], ["the", "goal"] * 400, ["\u200b", "rice"]]
    found = tagger.predict(sentences)
    assert [len(own) for own in found] == [4, 800, 2]
    assert found[0].tolist() == ["O", "O", "B-food", "B-sport"]
    assert (found[1] == ["O", "B-sport"] * 400).mean() > 0.8


def test_a_sentences_answers_do_not_depend_on_its_batch(tagger):
    sentences = tagged(6, 1)[0]
    assert_allclose(
        tagger.predict_proba(sentences[:1])[0], tagger.predict_proba(sentences)[0], atol=1e-5
    )


def test_too_few_tags_are_refused_by_row():
    sentences, tags = tagged(30)
    tags[4].pop()
    with pytest.raises(DubitoError, match=r"Row 4.*one target for each word"):
        Classifier().fit(sentences, tags)
