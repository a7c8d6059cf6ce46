"""Every way to give images and texts to an estimator."""

import pickle
import shutil

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import transformers as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from tiny_backbones import COLOURS, pictures, sentences
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.errors import ColumnWarning

pytestmark = pytest.mark.filterwarnings("ignore:The (images|texts) are read by")
QUICK = {"epochs": 3, "device": "cpu"}


def test_auto_takes_a_backbone_for_files_and_says_so(photos):
    folder, paths, y = photos
    with pytest.warns(ColumnWarning, match="images are read by the pretrained backbone"):
        model = Classifier().fit(folder)
    assert (model.method_, list(model.classes_)) == ("heads", list(COLOURS))
    assert model.score(*pictures(30, seed=1)) == 1
    assert_array_equal(model.predict(paths), y)


def test_every_form_of_images_gives_one_model(photos):
    _, paths, y = photos
    expected = Classifier().fit(paths, y).predict_proba(paths)
    names = [*map(str, paths)]
    dataset = datasets.Dataset.from_dict({"image": names}).cast_column("image", datasets.Image())
    forms = [names, tuple(names), np.array(names), pd.Series(names), pl.Series(names)]
    forms += [pictures(60)[0], pd.DataFrame({"file": names}), dataset]
    for X in forms:
        model = Classifier().fit(X, y)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
        assert_allclose(model.predict_proba(paths[:1]), expected[:1], atol=1e-5)


def test_every_form_of_texts_gives_one_model():
    texts, y = sentences(60)
    expected = Classifier().fit(texts, y).predict_proba(texts)
    assert np.mean(np.unique(y)[expected.argmax(1)] == y) > 0.9
    forms = [np.array(texts), pd.Series(texts), pl.Series(texts), pa.array(texts)]
    assert_allclose(Classifier().fit(map(str, texts), y).predict_proba(texts), expected)
    forms += [
        np.array(texts, object)[:, None],
        pd.DataFrame({"note": texts}),
        datasets.Dataset.from_dict({"text": texts}),
    ]
    for X in forms:
        model = Classifier().fit(X, y)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
        assert_allclose(model.predict_proba(texts[3:4]), expected[3:4], atol=1e-5)


def test_a_dataset_brings_its_own_labels_by_name():
    texts, y = sentences(60)
    dataset = datasets.Dataset.from_dict({"text": texts, "label": y}).class_encode_column("label")
    model = Classifier().fit(dataset)
    assert np.mean(model.predict(dataset) == dataset["label"]) > 0.9
    assert dubito.evaluate(model, dataset).to_frame().accuracy.iloc[0] > 0.9
    with pytest.raises(DubitoError, match=r"X\['train'\]"):
        Classifier().fit(datasets.DatasetDict(train=dataset))


@pytest.mark.parametrize("method", ["auto", "ensemble(members=3)", "temperature(mc-dropout)"])
def test_the_backbone_sees_each_row_once(method, photos, passes):
    _, paths, y = photos
    model = Classifier(method=method, validation=0.2, **QUICK if method != "auto" else {}).fit(
        paths, y
    )
    assert sum(passes) == len(paths) + 4  # A made-up image tries the backbone, in two batches.
    for use in (model.predict_dist, model.predict_set, model.unfamiliar, model.drift):
        passes.clear()
        use(paths)
        assert sum(passes) == len(paths)
    for use in (model.calibrate, lambda X, y: dubito.evaluate(model, X, y)):
        passes.clear()
        use(paths, np.roll(y, 1))  # With their own labels, they would be refused.
        assert sum(passes) == len(paths)


def test_a_text_that_repeats_is_read_once(passes):
    texts, y = sentences(30)
    model = Classifier().fit(texts, y)
    expected = model.predict_proba(texts[:2])
    passes.clear()
    assert_allclose(model.predict_proba(texts[:2] * 3), np.tile(expected, (3, 1)))
    assert passes == [2]


def test_pixels_get_a_backbone_only_by_name(backbones, offline):
    images, y = pictures(60)
    images = [image.resize((72, 72)) for image in images]
    pixels = np.stack(images)
    assert Classifier("mlp", **QUICK).fit(pixels, y).dubito_model_.inputs.backbones == {}
    named = Classifier(backbone=backbones["images"])
    expected = clone(named).fit(images, y).predict_proba(images)
    for X in (pixels, pixels.transpose(0, 3, 1, 2) / 255):
        assert_allclose(named.fit(X, y).predict_proba(X), expected, atol=1e-6)
    with pytest.raises(DubitoError, match="normalises them itself"):
        named.predict(pixels.transpose(0, 3, 1, 2) / 50 - 2)


def test_small_files_and_none_train_from_nothing(photos, tmp_path, passes):
    _, paths, y = photos
    small = [tmp_path / path.name for path in paths]
    for path, place in zip(paths, small, strict=True):
        Image.open(path).resize((16, 16)).save(place)
    for X, backbone in [(small, "auto"), (paths, None), (paths, "none")]:
        model = Classifier(method="single", backbone=backbone, epochs=1).fit(X, y)
        assert model.predict_proba(paths[:2]).shape == (2, 3)
    assert not passes


def test_with_no_network_texts_are_n_grams_and_images_are_pixels(offline, photos):
    with pytest.warns(ColumnWarning, match="Texts are read as n-grams.*Could not download"):
        model = Classifier().fit(*sentences(60))
    assert model.score(*sentences(30, seed=1)) == 1
    with pytest.warns(ColumnWarning) as said:
        Classifier(method="single", epochs=1).fit(photos[0])
    assert "Images get no backbone" in str(said[0].message)


def test_a_broken_image_is_named_and_can_be_skipped(photos, tmp_path):
    _, paths, y = photos
    (broken := tmp_path / "cut.png").write_bytes(paths[0].read_bytes()[:100])
    X, labels = [*paths[:7], broken, *paths[7:]], np.insert(y, 7, "red")
    with pytest.raises(DubitoError, match=r"cut\.png is cut off.*skip_broken"):
        Classifier().fit(X, labels)
    with pytest.warns(UserWarning, match=r"cut\.png.*skipped"):
        model = Classifier().fit(X, labels, skip_broken=True)
    assert_allclose(model.predict_proba(paths), Classifier().fit(paths, y).predict_proba(paths))


@pytest.fixture(scope="module")
def mixed(photos):
    """A price that depends on a number, on a text's topic and on an image's colour."""
    rng, (_, paths, colours) = np.random.default_rng(0), photos
    texts, topics = sentences(240)
    pick, size = rng.integers(0, len(paths), 240), rng.normal(size=240)
    X = pd.DataFrame({"size": size, "note": texts, "file": np.array(paths, str)[pick]})
    y = 3 * size + 6 * (topics == "food") + 6 * (colours[pick] == "red") + rng.normal(size=240) / 4
    return X, y, Regressor(device="cpu").fit(X[:200], y[:200])


def test_a_table_mixes_numbers_texts_and_images(mixed, tmp_path):
    X, y, model = mixed
    assert "texts, as 16 features" in model.columns_["note"]
    assert "images, as 16 features" in model.columns_["file"]
    # Without any one column, the error would be 2.8 or more.
    assert np.std(model.predict(X[200:]) - y[200:]) < 1.6
    model.save(tmp_path / "m")
    for twin in (dubito.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict(X[X.columns[::-1]]), model.predict(X))


def test_a_text_that_tells_nothing_costs_nothing(mixed):
    X, method = mixed[0][["size", "note"]], "blend(folds=3, repeats=1, others=[linear])"
    y = np.sin(2 * X["size"]) + np.random.default_rng(1).normal(size=len(X)) / 10
    with_it, without = (
        Regressor(method=method, epochs=40).fit(rows[:200], y[:200]).predict(rows[200:])
        for rows in (X, X[["size"]])
    )
    assert_allclose(with_it, without, atol=0.03)


def test_a_feature_too_small_to_square_leaves_the_variance_finite(line):
    X, y = line
    flat = nn.Linear(4, 5, bias=False)
    flat.weight.data = torch.cat([torch.eye(4), torch.full((1, 4), 1e-33)])
    model = Regressor(method="blend(folds=2, repeats=1, others=[])", backbone=flat, **QUICK)
    assert np.isfinite(model.fit(X, y).predict_dist(X).std).all()


def test_a_column_that_auto_took_may_be_blank_or_absent(mixed):
    X, _, model = mixed
    blank = model.predict(X.assign(note=None))
    with pytest.warns(UserWarning, match="lacks the column 'note'"):
        assert_allclose(model.predict(X.drop(columns="note")), blank)
    assert np.isfinite(model.predict(X.assign(file=""))).all()
    with pytest.warns(UserWarning, match=r"no image gone\.png"):
        gone = model.predict(X.assign(file="gone.png"))
    assert_allclose(gone, model.predict(X.assign(file=None)))


def test_a_missing_file_stops_a_tables_fit_only_if_a_backbone_was_named(mixed, backbones):
    X, y = mixed[0][["size", "file"]][:40].copy(), mixed[1][:40]
    X.loc[3, "file"] = "gone.png"
    with pytest.warns(UserWarning, match=r"no image gone\.png"):
        assert "1 missing" in Regressor(method="heads").fit(X, y).columns_["file"]
    with pytest.raises(DubitoError, match=r"no image gone\.png"):
        Regressor(backbone=backbones["images"]).fit(X, y)


def test_with_no_network_paths_that_repeat_stay_a_category(mixed, offline):
    X = mixed[0][["size"]].assign(file=np.resize(mixed[0].file[:3], 240))
    model = Regressor(method="heads").fit(X, mixed[1])
    assert model.columns_["file"].startswith("category")


def test_sentences_that_repeat_are_still_text_and_do_not_flatter_the_model():
    texts, y = sentences(60)
    y[::5], new = np.roll(y[::5], 1), sentences(300, seed=1)[0]
    once = Classifier().fit(texts, y)
    thrice = Classifier().fit(pd.DataFrame({"note": texts * 3}), np.tile(y, 3))
    assert abs(thrice.predict_proba(new) - once.predict_proba(new)).mean() < 0.025  # Other folds.
    assert len(thrice.dubito_model_.conformal.scores) == 60
    assert_array_equal(thrice.unfamiliar(new, 0.1), once.unfamiliar(new, 0.1))


def test_one_image_is_one_row(photos):
    model, (image,) = Classifier().fit(photos[0]), pictures(1, seed=3)[0]
    assert_array_equal(model.predict(image), ["blue"])
    with pytest.raises(DubitoError, match="shape of one image"):
        model.predict(np.asarray(image))


@pytest.mark.parametrize("method", ["heads", "lora(members=1)"])
def test_a_row_with_no_image_is_named_and_left_out(method, photos):
    _, paths, y = photos
    model = Classifier(method=method, **QUICK if method != "heads" else {})
    with pytest.warns(UserWarning, match="no image are left out: 60"):
        model.fit([*paths, None], [*y, "red"])
    with pytest.warns(UserWarning, match="no image|missing"):
        assert np.isfinite(model.predict_proba([None])).all()


def test_a_datasets_tags_are_passed_over_and_its_unlabelled_rows_are_no_class():
    texts, y = sentences(30)
    columns = {"text": texts, "tags": [["a", "b"]] * 30, "label": np.arange(30) % 3}
    labels = datasets.ClassLabel(names=sorted(set(y)))
    model = Classifier().fit(datasets.Dataset.from_dict(columns).cast_column("label", labels))
    columns["label"][:4] = -1
    unlabelled = datasets.Dataset.from_dict(columns).cast_column("label", labels)
    assert_array_equal(model.predict(unlabelled), model.predict(texts))
    with pytest.raises(DubitoError, match=r"missing|NaN"):
        Classifier().fit(unlabelled)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"net": lambda: nn.Linear(16, 3)}, "Pass its tokenizer's output"),
        ({"backbone": nn.Linear(4, 4)}, "fails on a list of texts"),
    ],
)
def test_a_module_that_cannot_read_texts_gets_the_cure(settings, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(**settings).fit(*sentences(30))


def test_none_sets_a_tables_texts_aside(mixed, passes):
    X, y, _ = mixed
    with pytest.warns(ColumnWarning, match="Set aside"):
        Regressor("mlp", "single", backbone=None, **QUICK).fit(X, y)
    assert not passes


def test_a_backbone_with_nothing_to_read_is_refused(mixed, backbones):
    X, y, _ = mixed
    with pytest.raises(DubitoError, match="nothing to read"):
        Regressor(backbone=backbones["texts"]).fit(X[["size"]], y)


def test_a_module_of_transformers_gives_what_its_folder_gives(backbones, photos, tmp_path):
    for takes, (X, y) in {"images": photos[1:], "texts": sentences(60)}.items():
        module = tf.AutoModel.from_pretrained(backbones[takes]).train()
        model = Classifier(backbone=module).fit(X, y)
        expected = Classifier(backbone=backbones[takes]).fit(X, y).predict_proba(X)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
        assert module.training
        assert all(weight.requires_grad for weight in module.parameters())


def test_any_module_serves_and_is_needed_to_load(photos, tmp_path):
    _, paths, y = photos
    torch.manual_seed(0)
    module = nn.Sequential(nn.AvgPool2d(32), nn.Conv2d(3, 8, 1), nn.Tanh())
    model = clone(Classifier(backbone=module)).fit(paths, y)
    assert model.score(*pictures(30, seed=1)) == 1
    model.save(tmp_path / "m")
    with pytest.raises(DubitoError, match=r"load\(path, backbone="):
        dubito.load(tmp_path / "m")
    with pytest.raises(DubitoError, match="other weights"):
        dubito.load(tmp_path / "m", backbone=nn.Conv2d(3, 8, 1))
    loaded = dubito.load(tmp_path / "m", backbone=module)
    assert_allclose(loaded.predict_proba(paths), model.predict_proba(paths))


def test_the_wrong_kind_at_prediction_is_refused(photos):
    texts, y = sentences(30)
    with pytest.raises(DubitoError, match="model reads texts"):
        Classifier().fit(texts, y).predict(pictures(2)[0])
    with pytest.raises(DubitoError, match="model reads images"):
        Classifier().fit(photos[0]).predict(texts)


def test_it_works_inside_scikit_learn_and_goes_on_from_a_fitted_model(passes):
    texts, y = sentences(60)
    assert cross_val_score(Classifier(), texts, y, cv=2).min() > 0.8
    first = Classifier(method="ensemble(members=2)", **QUICK).fit(texts, y)
    passes.clear()
    second = Classifier(first, "laplace", epochs=0).fit(texts, y)
    assert sum(passes) == len(set(texts))
    assert np.mean(second.predict(texts) == first.predict(texts)) > 0.8


def test_a_copied_folder_gives_the_same_model(photos, tmp_path):
    folder, paths, _ = photos
    copy = shutil.copytree(folder, tmp_path / "süß photos")
    (copy / "red" / ".DS_Store").write_bytes(b"\0")
    expected = Classifier().fit(folder).predict_proba(paths)
    assert_allclose(Classifier().fit(str(copy)).predict_proba(paths), expected)
