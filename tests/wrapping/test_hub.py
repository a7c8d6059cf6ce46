"""Hugging Face classifiers. These are tiny, with random weights."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from tiny_backbones import STRANGE, classifiers, pictures, sentences

import dubito
from dubito import DubitoError


@pytest.fixture(scope="module")
def folders(backbones, tmp_path_factory):
    return classifiers(backbones, tmp_path_factory.mktemp("classifiers"))


def pipeline_in(folder, takes="texts"):
    from transformers import pipeline

    from dubito.nets.backbones.preprocessing import read_processor

    if takes == "texts":
        return pipeline("text-classification", str(folder), device="cpu")
    processor = read_processor(folder, takes)
    return pipeline("image-classification", str(folder), image_processor=processor, device="cpu")


def labelled(model, rows):
    """With labels that the random model's own probabilities give."""
    probs = model.predict_proba(rows)
    draws = np.random.default_rng(0).random((len(probs), 1))
    return rows, model.classes_[(probs.cumsum(1) < draws).sum(1)]


@pytest.mark.parametrize("takes", ["texts", "images"])
def test_it_gives_the_pipelines_own_probabilities_and_names(folders, takes, tmp_path):
    rows, pipe = (
        (sentences if takes == "texts" else pictures)(40)[0],
        pipeline_in(folders[takes], takes),
    )
    expected = [{each["label"]: each["score"] for each in row} for row in pipe(rows, top_k=3)]
    for given in (folders[takes], pipe):
        model = dubito.wrap(given)
        assert model.classes_.tolist() == ["low", "mid", "top"]
        assert_allclose(
            model.predict_proba(rows), pd.DataFrame(expected)[model.classes_], atol=1e-5
        )
    model.calibrate(*labelled(model, rows)).save(tmp_path / "m")
    table = dubito.load(tmp_path / "m").predict_table(rows)
    pd.testing.assert_frame_equal(table, model.predict_table(rows), atol=1e-5)
    parts = model.explain(rows[:1])
    assert parts["prediction"].sum() + parts["baseline"][0] == pytest.approx(
        table["confidence"][0], abs=1e-4
    )


def test_one_pass_gives_every_column_and_the_pipeline_is_not_copied(folders):
    pipe, seen = pipeline_in(folders["texts"]), []
    model = dubito.wrap(pipe)
    model.calibrate(*labelled(model, sentences(100)[0]))
    pipe.model.register_forward_hook(lambda _, given, returned: seen.append(len(returned.logits)))
    assert len(model.predict_table(sentences(30, 1)[0], defer=0.3)) == sum(seen) == 30
    assert all(weights.requires_grad for weights in pipe.model.parameters())


def test_another_topic_raises_an_alarm_though_few_rows_are_flagged(folders):
    model, rng = dubito.wrap(folders["texts"]), np.random.default_rng(0)
    model.calibrate(*labelled(model, sentences(400)[0]))
    assert not dubito.monitor(model, sentences(200, 1)[0]).alarms
    other = [" ".join(rng.choice(STRANGE, 6)) for _ in range(200)]
    assert "cannot be trusted" in dubito.monitor(model, other).alarms["all"][0]
    # Rows that are further off than most, and of which none is far enough to flag.
    texts = np.array(sentences(2000, 2)[0], object)
    watch = model.dubito_model_.monitor()
    ratios = np.concatenate([*map(watch.measure, model.dubito_model_.chunks(texts))])
    far = texts[(ratios > np.quantile(ratios, 0.7)) & (ratios < 1)]
    assert not model.unfamiliar(far).any()
    assert "At least" in dubito.monitor(model, far).alarms["all"][0]
    with pytest.warns(UserWarning, match="cannot be trusted"):
        model.estimate(far)


def test_a_pipeline_that_was_trained_further_comes_back_through_net(folders, tmp_path):
    pipe = pipeline_in(folders["texts"])
    with torch.no_grad():
        pipe.model.classifier.bias[0] += 1
    model = dubito.wrap(pipe)
    table = pd.DataFrame({"stars": 1, "review": sentences(40)[0]})
    model.calibrate(*labelled(model, table)).save(tmp_path / "m")
    with pytest.raises(DubitoError, match="net=pipeline"):
        dubito.load(tmp_path / "m")
    with pytest.raises(DubitoError, match="predicts otherwise"):
        dubito.load(tmp_path / "m", net=pipeline_in(folders["texts"]))
    assert_allclose(
        dubito.load(tmp_path / "m", pipe).predict_proba(table), model.predict_proba(table)
    )


def test_a_folder_may_move_but_not_change(folders, tmp_path):
    from safetensors.torch import load_file, save_file

    model = dubito.wrap(shutil.copytree(folders["texts"], first := tmp_path / "first"))
    model.calibrate(*labelled(model, sentences(40)[0])).save(tmp_path / "m")
    weights = load_file(first / "model.safetensors")
    save_file({name: 2 * each for name, each in weights.items()}, first / "model.safetensors")
    with pytest.raises(DubitoError, match="other weights"):
        dubito.load(tmp_path / "m")
    assert dubito.load(tmp_path / "m", net=folders["texts"]).predict(["rain"]) in model.classes_


def test_a_model_with_no_head_is_pointed_to_backbone(backbones):
    with pytest.raises(DubitoError, match=r"no classifier.*backbone="):
        dubito.wrap(backbones["texts"])
