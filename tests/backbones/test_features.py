"""A backbone's features, beside what `transformers` itself gives."""

import json
import shutil

import pytest
import torch
import transformers as tf
from numpy.testing import assert_allclose
from safetensors.torch import load_file
from sklearn.feature_extraction.text import TfidfVectorizer
from tiny_backbones import pictures, sentences
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError
from dubito.model.backbone_choice import DEFAULTS
from dubito.nets.backbones.base import BackboneUnavailable
from dubito.nets.backbones.hub import HubBackbone
from dubito.nets.backbones.ngrams import NGrams

CPU = torch.device("cpu")


def test_images_get_the_models_own_preprocessing_and_class_token(backbones):
    folder, images = backbones["images"], pictures(5)[0]
    x = tf.BitImageProcessorPil.from_pretrained(folder)(images, return_tensors="pt")
    expected = tf.AutoModel.from_pretrained(folder)(**x).pooler_output.detach()
    assert_allclose(
        HubBackbone.of(str(folder), "images").features(images, CPU), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("stated", "pool"),
    [
        (None, lambda hidden: hidden.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        ({"pooling_mode_max_tokens": True}, lambda hidden: hidden.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda hidden: hidden[-1]),
    ],
)
def test_texts_are_pooled_as_the_folder_says_and_padding_changes_nothing(
    stated, pool, backbones, tmp_path
):
    folder, texts = shutil.copytree(backbones["texts"], tmp_path / "m"), sentences(6)[0]
    if stated:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(stated))
    tokenizer, model = (
        tf.AutoTokenizer.from_pretrained(folder),
        tf.AutoModel.from_pretrained(folder),
    )
    each = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    expected = torch.stack([*map(pool, each)]).detach()
    assert_allclose(HubBackbone.of(str(folder), "texts").features(texts, CPU), expected, atol=1e-5)


def test_a_text_that_is_cut_off_gets_a_warning(backbones):
    with pytest.warns(UserWarning, match="only the first 24 tokens"):
        HubBackbone.of(str(backbones["texts"]), "texts").features(["rain " * 30], CPU)


def test_n_grams_keep_the_angles_of_tf_idf():
    texts = sentences(30)[0]
    full = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    full = full.fit_transform(texts).toarray()
    folded = F.normalize(NGrams.of(texts, 2048, fewest_texts=1).features(texts, CPU))
    assert_allclose(folded @ folded.T, full @ full.T, atol=0.08)


def test_code_in_a_models_folder_is_never_run(backbones, tmp_path):
    folder = shutil.copytree(backbones["texts"], tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(DubitoError, match="code"):
        Classifier(backbone=folder).fit(*sentences(30))
    assert not (tmp_path / "ran").exists()


def test_a_file_holds_no_weights_of_the_backbone_and_refuses_others(backbones, tmp_path):
    folder, (X, y) = shutil.copytree(backbones["texts"], tmp_path / "first"), sentences(30)
    model = Classifier(backbone=folder).fit(X, y)
    model.save(tmp_path / "m")
    word = tf.AutoModel.from_pretrained(folder).embeddings.word_embeddings.weight[7].detach()
    assert word.numpy().tobytes() in (folder / "model.safetensors").read_bytes()
    assert word.numpy().tobytes() not in (tmp_path / "m").read_bytes()
    stored, weights = (load_file(file) for file in (tmp_path / "m", folder / "model.safetensors"))
    assert not any(a.equal(b) for a in stored.values() for b in weights.values() if b.ndim > 1)
    expected = model.predict_proba(X)

    folder.rename(moved := tmp_path / "second")
    with pytest.raises(DubitoError, match=r"no folder.*backbone=FOLDER"):
        dubito.load(tmp_path / "m")
    assert_allclose(dubito.load(tmp_path / "m", backbone=moved).predict_proba(X), expected)

    other = tf.AutoModel.from_pretrained(moved)
    other.embeddings.word_embeddings.weight.data[7] += 1
    other.save_pretrained(shutil.copytree(moved, folder))
    with pytest.raises(DubitoError, match="other weights"):
        dubito.load(tmp_path / "m")


def test_a_name_is_stored_with_its_revision_and_then_needs_no_network(
    backbones, tmp_path, monkeypatch
):
    folder, asked = shutil.copytree(backbones["texts"], tmp_path / "0a1b2c"), []

    def download(name, revision, local_files_only, **options):
        asked.append((name, revision, local_files_only))
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    Classifier(backbone="some/model").fit(*sentences(30)).save(tmp_path / "m")
    asked.clear()
    dubito.load(tmp_path / "m")
    assert asked == [("some/model", "0a1b2c", True)]


def test_a_failed_download_and_a_missing_extra_name_the_cure(offline, monkeypatch):
    with pytest.raises(DubitoError, match=r"No route to host.*hf download some/model"):
        Classifier(backbone="some/model").fit(*sentences(30))
    monkeypatch.setattr("dubito.nets.backbones.files.find_spec", lambda name: None)
    with pytest.raises(DubitoError, match=r"pip install 'dubito\[pretrained\]'"):
        Classifier(backbone="some/model").fit(*sentences(30))


def test_a_backbone_for_the_other_kind_is_refused(backbones):
    with pytest.raises(DubitoError, match="takes images, but X holds texts"):
        Classifier(backbone=backbones["images"]).fit(*sentences(30))


def test_the_default_for_text_knows_meanings_that_share_no_word():
    try:
        backbone = HubBackbone.of(DEFAULTS["texts"], "texts")
    except BackboneUnavailable as error:
        pytest.skip(str(error))
    texts = ["It is pouring outside.", "Heavy rain today.", "It is tax season."]
    x = F.normalize(backbone.features(texts, CPU))
    assert x[0] @ x[1] > x[0] @ x[2] + 0.2
    assert (backbone.width, len(backbone.revision), backbone.longest()) == (384, 40, 256)
