"""Graphs that take what a backbone's own tokenizer or image processor gives."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import transformers as tf
from numpy.testing import assert_allclose
from tiny_backbones import pictures, sentences

import dubito
from dubito import Classifier, DubitoError, Regressor

QUICK = {"epochs": 2, "validation": 0.3, "device": "cpu"}
METHODS = [("heads", {}), ("ensemble(members=3)", QUICK), ("lora(members=3)", QUICK)]


def tokens(folder, texts):
    given = tf.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="np")
    return {name: given[name] for name in ("input_ids", "attention_mask")}


def copies_of(path, shape):
    return sum(sorted(each.dims) == sorted(shape) for each in onnx.load(path).graph.initializer)


@pytest.mark.parametrize(("method", "settings"), METHODS)
def test_texts(method, settings, backbones, agree):
    model = Classifier(method=method, backbone=backbones["texts"], **settings).fit(*sentences(48))
    new = [*sentences(9, seed=1)[0], "rain " * 15]
    path = agree(model, new, tokens(backbones["texts"], new))
    assert copies_of(path, [16, 32]) == 2  # The two layers between attentions.
    assert '"max_length": 24' in json.dumps(
        [json.loads(each.value) for each in onnx.load(path).metadata_props if "{" in each.value]
    )


@pytest.mark.parametrize(("method", "settings"), METHODS)
def test_images(method, settings, backbones, agree):
    model = Classifier(method=method, backbone=backbones["images"], **settings).fit(*pictures(48))
    new = pictures(7, seed=1)[0]
    feeds = tf.BitImageProcessorPil.from_pretrained(backbones["images"])(new, return_tensors="np")
    assert copies_of(agree(model, new, dict(feeds)), [16, 3, 8, 8]) == 1


@pytest.fixture
def table():
    texts, topics = sentences(90)
    X = pd.DataFrame({"size": np.random.default_rng(0).normal(size=90), "note": texts})
    return X, X["size"] + 2 * (topics == "food")


def test_a_table_whose_text_a_caller_may_leave_out(table, backbones, agree):
    X, y = table
    model = Regressor(method="blend(folds=2, repeats=1)", **QUICK).fit(X, y)
    feeds = {f"note/{k}": v for k, v in tokens(backbones["texts"], list(X.note)).items()}
    path = agree(model, X, feeds | {"numbers": X[["size"]].to_numpy()})
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(["prediction"], {"numbers": X[["size"]].to_numpy()})
    assert_allclose(found, model.predict(X.assign(note=None)), atol=1e-4)


def test_n_grams_are_refused_with_the_cure(tmp_path):
    model = Classifier(backbone=None).fit(*sentences(30))
    with pytest.raises(DubitoError, match="Fit with a pretrained backbone"):
        dubito.export(model, tmp_path / "m.onnx")
