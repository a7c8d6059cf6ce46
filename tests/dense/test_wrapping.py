import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scenes import scenes, tagged
from torch import nn

import dubito
from dubito.core.seeds import seeded

TAGS = ["O", "B-food", "B-sport"]


@pytest.fixture(scope="module")
def hub_tagger(backbones, tmp_path_factory):
    folder = shutil.copytree(backbones["texts"], tmp_path_factory.mktemp("hub") / "tagger")
    with seeded(0):
        model = tf.AutoModelForTokenClassification.from_pretrained(
            folder, id2label=dict(enumerate(TAGS))
        )
        model.classifier.weight.data.normal_()
    model.save_pretrained(folder)
    return folder, model.eval()


def test_a_hub_tagger_answers_with_each_words_first_token(hub_tagger):
    folder, model = hub_tagger
    words = ["we", "bread,soup", "goal"]
    tokens = tf.AutoTokenizer.from_pretrained(folder)(words, is_split_into_words=True)
    firsts = [tokens.word_ids().index(word) for word in range(3)]
    expected = model(torch.tensor([tokens["input_ids"]])).logits[0, firsts].softmax(-1).detach()
    wrapped = dubito.wrap(folder)
    order = [TAGS.index(tag) for tag in wrapped.classes_]
    assert_allclose(wrapped.predict_proba([words])[0], expected[:, order], atol=1e-5)


def test_a_calibrated_tagger_covers_each_tag_and_is_saved(hub_tagger, tmp_path):
    wrapped = dubito.wrap(hub_tagger[0]).calibrate(*tagged(300, 1))
    sentences, tags = tagged(300, 2)
    sets, truth = np.concatenate(wrapped.predict_set(sentences)), np.concatenate(tags)
    for column, tag in enumerate(wrapped.classes_):
        assert sets[truth == tag, column].mean() > 0.84
    wrapped.save(tmp_path / "model")
    assert_array_equal(np.concatenate(dubito.load(tmp_path / "model").predict_set(sentences)), sets)


def test_a_hub_segmenter_answers_at_each_images_own_size(photos, tmp_path):
    sizes = {"depths": [1], "hidden_sizes": [8], "num_attention_heads": [1], "sr_ratios": [2]}
    sizes |= {"patch_sizes": [7], "strides": [4], "mlp_ratios": [1], "decoder_hidden_size": 8}
    with seeded(0):
        config = tf.SegformerConfig(
            num_encoder_blocks=1, num_labels=3, initializer_range=0.3, **sizes
        )
        model = tf.SegformerForSemanticSegmentation(config).eval()
    model.save_pretrained(tmp_path)
    processor = {
        "image_processor_type": "SegformerImageProcessor",
        "size": {"height": 32, "width": 32},
    }
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps(processor | {"do_normalize": False})
    )
    images, masks, _ = photos
    pixels = np.array(Image.open(images[1]).resize((32, 32), Image.Resampling.BILINEAR)) / 255
    logits = model(torch.tensor(pixels).float().permute(2, 0, 1)[None]).logits.detach()
    expected = nn.functional.interpolate(logits, (72, 96), mode="bilinear").softmax(1)[0]
    wrapped = dubito.wrap(tmp_path)
    assert_allclose(wrapped.predict_proba(images[:2])[1], expected.permute(1, 2, 0), atol=1e-3)
    sets = wrapped.calibrate(images, masks).predict_set(images[:2])
    assert [own.shape for own in sets] == [(72, 80, 3), (72, 96, 3)]


def test_a_wrapped_module_keeps_its_answers(segmenter):
    module, (X, y) = segmenter.modules()[0].eval(), scenes(30, 1)
    wrapped = dubito.wrap(module, "classification").calibrate(X, y)
    larger = scenes(2, 2, (20, 24))[0]
    assert_array_equal(wrapped.predict(larger), module(torch.from_numpy(larger)).argmax(1))


def exported(model, tmp_path):
    assert dubito.export(model, tmp_path / "model.onnx") < 1e-4
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    given = [each.name for each in session.get_inputs()]
    return lambda *x: dict(
        zip(names, session.run(names, dict(zip(given, x, strict=True))), strict=True)
    )


def test_a_u_net_is_exported_with_its_sets(segmenter, tmp_path):
    X = scenes(5, 1)[0]
    found, p = exported(segmenter, tmp_path)(X), segmenter.predict_dist(X)
    assert_allclose(found["probabilities"], p.probs, atol=1e-4)
    assert_allclose(found["epistemic"], p.epistemic, atol=1e-4)
    assert (found["set"] == segmenter.predict_set(X)).mean() > 0.999
    assert_array_equal(found["unfamiliar"], segmenter.unfamiliar(X))


def test_heads_on_patches_are_exported_with_their_backbone(photos, tmp_path):
    images, _, model = photos
    (backbone,) = model.dubito_model_.inputs.backbones.values()
    pixels = backbone.preprocess([Image.open(images[0])]).numpy()
    found = exported(model, tmp_path)(pixels)["probabilities"][0]
    expected = model.predict_proba([Image.open(images[0])])[0]
    assert_allclose(found.mean((0, 1)), expected.mean((0, 1)), atol=0.01)


def test_a_tagger_is_exported_with_an_answer_for_each_token(tagger, backbones, tmp_path):
    words = ["we", "saw", "rice", "today"]
    tokens = tf.AutoTokenizer.from_pretrained(backbones["texts"])(" ".join(words))
    ids = np.array([tokens["input_ids"]])
    found = exported(tagger, tmp_path)(ids, np.ones_like(ids))["probabilities"][0]
    firsts = [tokens.word_ids().index(word) for word in range(4)]
    assert_allclose(found[firsts], tagger.predict_proba([words])[0], atol=1e-4)


def test_a_wrapped_module_tags_tokens():
    module, ids = nn.Embedding(10, 3), torch.arange(12).view(2, 6) % 10
    assert_allclose(dubito.wrap(module).predict_proba(ids), module(ids).softmax(2).detach(), 1e-5)
