"""Pretrained models of many kinds are read as their makers say, or refused with the cause."""

import json
import os
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import transformers as tf
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from tiny_backbones import pictures, sentences
from torch import nn

import dubito
from dubito import Classifier, DubitoError
from dubito.core.seeds import seeded
from dubito.nets.backbones import files, ngrams
from dubito.nets.backbones.hub import HubBackbone
from dubito.nets.backbones.module import ModuleBackbone
from dubito.use.explain.parts import Words

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
SIGHT = SMALL | {"image_size": 16, "patch_size": 8}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
TEXTS, CPU = ["we saw some rain", "the team saw more of that match today"], torch.device("cpu")


@pytest.fixture
def saved(tmp_path, backbones):
    """Builds a model, and saves it with the preprocessing for such items."""

    def run(kind, config, takes):
        with seeded(0):
            net = kind(config).eval()
        net.save_pretrained(tmp_path)
        if takes == "texts":
            tf.AutoTokenizer.from_pretrained(backbones["texts"]).save_pretrained(tmp_path)
        else:
            (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
        return net

    return run


def assert_pooled(folder, takes, oracle, **options):
    backbone = HubBackbone.of(str(folder), takes, **options)
    items = TEXTS if takes == "texts" else pictures(2)[0]
    with torch.no_grad():
        expected = torch.cat([oracle(backbone.preprocess([item])) for item in items])
    torch.testing.assert_close(backbone.features(items, CPU), expected, atol=1e-5, rtol=1e-4)


def test_a_model_with_no_class_token_is_averaged_except_in_an_older_file(saved, tmp_path):
    net = saved(tf.IJepaModel, tf.IJepaConfig(**SIGHT), "images")
    assert_pooled(tmp_path, "images", lambda x: net(x).last_hidden_state.mean(1))
    assert_pooled(tmp_path, "images", lambda x: net(x).last_hidden_state[:, 0], own_pooling=False)


def test_a_masked_autoencoder_sees_every_patch(saved, tmp_path):
    net = saved(tf.ViTMAEModel, tf.ViTMAEConfig(**SIGHT), "images")
    net.config.mask_ratio = 0.0
    assert_pooled(tmp_path, "images", lambda x: net(x).last_hidden_state[:, 0])


def test_clips_texts_are_pooled_at_their_end(saved, tmp_path):
    config = tf.CLIPConfig(
        text_config=SMALL | {"vocab_size": 50, "eos_token_id": 3}, vision_config=SIGHT
    )
    net = saved(tf.CLIPModel, config, "texts")
    assert_pooled(tmp_path, "texts", lambda ids: net.text_model(ids).pooler_output)


def test_siglips_texts_are_padded_to_its_length(saved, tmp_path):
    texts = SMALL | {"vocab_size": 50, "max_position_embeddings": 12, "pad_token_id": 1}
    net = saved(tf.SiglipModel, tf.SiglipConfig(text_config=texts, vision_config=SIGHT), "texts")

    def oracle(ids):
        return net.text_model(nn.functional.pad(ids, (0, 12 - ids.shape[1]), value=1)).pooler_output

    assert_pooled(tmp_path, "texts", oracle)


def test_an_encoder_with_no_decoder(saved, tmp_path):
    config = tf.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=8, num_layers=1, num_heads=2)
    net = saved(tf.T5EncoderModel, config, "texts")
    assert_pooled(tmp_path, "texts", lambda ids: net(ids).last_hidden_state.mean(1))


def by_position(hidden):
    places = torch.arange(1.0, hidden.shape[1] + 1)
    return places @ hidden / places.sum()


@pytest.mark.parametrize(
    ("stated", "oracle"),
    [
        ({"pooling_mode_weightedmean_tokens": True}, by_position),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda h: h.sum(1) / h.shape[1] ** 0.5),
        ({"pooling_mode": "lasttoken"}, lambda h: h[:, -1]),
        ({"pooling_mode": ["mean", "cls"]}, lambda h: torch.cat([h.mean(1), h[:, 0]], 1)),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda h: torch.cat([h.amax(1), h.mean(1)], 1),
        ),
    ],
)
def test_the_poolings_of_sentence_transformers(backbones, tmp_path, stated, oracle):
    folder = shutil.copytree(backbones["texts"], tmp_path / "model")
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(stated))
    net = tf.AutoModel.from_pretrained(folder)
    assert_pooled(folder, "texts", lambda ids: oracle(net(ids).last_hidden_state))


def test_a_vocabulary_is_all_that_a_tokenizer_needs_and_it_needs_one(backbones, tmp_path):
    net = tf.AutoModel.from_pretrained(backbones["texts"])
    net.save_pretrained(tmp_path)
    for backbone in (tmp_path, tf.AutoModel.from_pretrained(tmp_path)):
        with pytest.raises(DubitoError, match="has no tokenizer"):
            Classifier(backbone=backbone).fit(*sentences(30))
    words = tf.AutoTokenizer.from_pretrained(backbones["texts"]).get_vocab()
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(words, key=words.get)))
    found, usual = (HubBackbone.of(str(f), "texts") for f in (tmp_path, backbones["texts"]))
    assert found.preprocess(TEXTS).equal(usual.preprocess(TEXTS))


@pytest.mark.parametrize("as_module", [False, True])
def test_other_preprocessing_is_noticed_in_any_file(saved, tmp_path, as_module):
    saved(tf.ViTModel, tf.ViTConfig(**SIGHT), "images")
    (tmp_path / "preprocessor_config.json").unlink()
    settings = tmp_path / "processor_config.json"
    settings.write_text(json.dumps({"image_processor": PROCESSOR}))
    backbone = tf.AutoModel.from_pretrained(tmp_path) if as_module else tmp_path
    Classifier(backbone=backbone).fit(*pictures(30)).save(tmp_path / "m")
    dubito.load(tmp_path / "m", backbone=backbone)
    settings.write_text(json.dumps({"image_processor": PROCESSOR | {"image_mean": [0.4] * 3}}))
    with pytest.raises(DubitoError, match="has another image processor"):
        dubito.load(tmp_path / "m", backbone=backbone)


def test_a_processor_with_code_of_its_own(saved, tmp_path):
    saved(tf.ViTModel, tf.ViTConfig(**SIGHT), "images")
    own = {"image_processor_type": "Own", "auto_map": {"AutoImageProcessor": "own.Own"}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(own))
    with pytest.raises(DubitoError, match=r"image processor in .* a module of your own that prep"):
        Classifier(backbone=tf.AutoModel.from_pretrained(tmp_path)).fit(*pictures(30))


def test_a_random_module_is_refused():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    with pytest.raises(DubitoError, match="other features at each call"):
        ModuleBackbone.of(Noisy(), "arrays", np.ones(4))


def test_a_thin_strip_is_not_blown_up(backbones, monkeypatch):
    backbone, sizes = HubBackbone.of(str(backbones["images"]), "images"), []
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda *a, **k: sizes.append(a[1]) or resize(*a, **k)
    )
    backbone.preprocess([Image.new("RGB", (1, 5000))])
    assert max(map(max, sizes)) == 50 * 20


def test_weights_that_are_written_over_get_a_new_hash(tmp_path, monkeypatch):
    stat, digests = os.stat, set()

    class AsOnWindows:
        st_ctime_ns = 0

        def __init__(self, *arguments, **options):
            self.status = stat(*arguments, **options)

        def __getattr__(self, name):
            return getattr(self.status, name)

    monkeypatch.setattr(type(tmp_path), "stat", lambda *a, **k: AsOnWindows(*a, **k))
    for second, content in enumerate([b"old", b"new"]):
        (tmp_path / "model.safetensors").write_bytes(content)
        os.utime(tmp_path / "model.safetensors", (second, second))
        digests.add(files.digest_of(tmp_path))
    assert len(digests) == 2


def test_a_gated_model_is_called_so(monkeypatch):
    def gated(*arguments, **options):
        raise GatedRepoError("401 Client Error.", response=mock.MagicMock())

    monkeypatch.setattr("huggingface_hub.snapshot_download", gated)
    with pytest.raises(DubitoError, match=r"it is gated.*hf auth login"):
        Classifier(backbone="some/model").fit(*sentences(30))


THAI = [f"{'ดีมาก' if row % 2 else 'แย่จริง'} {'ก' * (1 + row % 7)}" for row in range(40)]


@pytest.fixture
def thai_backbone(backbones, tmp_path):
    folder = tmp_path / "thai"
    tf.AutoModel.from_pretrained(backbones["texts"]).save_pretrained(folder)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ดีมาก", "แย่จริง", "ก", "##ก"]
    vocabulary = {word: place for place, word in enumerate(words)}
    tf.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


@pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
def test_auto_takes_a_backbone_that_can_read_the_texts(backbones, thai_backbone, monkeypatch):
    def chosen(multilingual, texts):
        defaults = {"texts": str(backbones["texts"]), "multilingual texts": str(multilingual)}
        monkeypatch.setattr("dubito.model.backbone_choice.DEFAULTS", defaults)
        clf = Classifier().fit(texts, [0, 1] * 20)
        return str(*clf.dubito_model_.inputs.backbones.values())

    assert chosen(thai_backbone, THAI) == str(thai_backbone)
    assert chosen(thai_backbone, sentences(40)[0]) == str(backbones["texts"])
    assert chosen(backbones["texts"], THAI) == "n-grams"
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert chosen("not/here", THAI) == "n-grams"


def test_a_named_backbone_that_cannot_read_them_is_refused(backbones):
    with pytest.raises(DubitoError, match="100% of their characters are unknown"):
        Classifier(backbone=backbones["texts"]).fit(THAI, [0, 1] * 20)


def test_n_grams_in_pieces_are_those_of_the_whole(monkeypatch):
    texts = [*TEXTS, " ".join(sentences(9)[0]), "", *TEXTS]
    whole = ngrams.NGrams.of(texts, 64).features(texts, CPU)
    monkeypatch.setattr(ngrams, "_CHARACTERS", 40)
    torch.testing.assert_close(ngrams.NGrams.of(texts, 64).features(texts, CPU), whole)


def test_a_text_over_the_limit():
    with pytest.raises(DubitoError, match="the limit is 10,000,000"):
        Classifier(backbone=None).fit(["a b" * 4_000_000, "c d"] * 5, [0, 1] * 5)


@pytest.mark.filterwarnings("ignore:The backbone reads only")
def test_only_what_a_backbone_reads_is_explained(backbones):
    clf = Classifier(backbone=backbones["texts"]).fit(*sentences(60))
    words = " ".join(sentences(300, 1)[0]).split()
    read = HubBackbone.of(str(backbones["texts"]), "texts").longest() - 2
    why = clf.explain([" ".join(words)])
    assert " ".join(why["column"]) == " ".join(words[:read])
    total = why["prediction"].sum() + why["baseline"].iloc[0]
    assert total == pytest.approx(clf.predict_proba([" ".join(words)]).max(), abs=1e-4)


def test_a_text_without_spaces_has_parts():
    assert Words.of("很好的iPhone, ดีมาก\nok", None).names == [
        *"很好的",
        "iPhone,",
        "ดี",
        *"มาก",
        "ok",
    ]
