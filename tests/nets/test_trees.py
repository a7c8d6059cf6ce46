import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.torch import save_file
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from support import rewrite

import dubito
from dubito import DubitoError
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.trees import SparseTrees, rounded_down

X = torch.tensor(np.random.default_rng(0).normal(size=(500, 3)), dtype=torch.float32)
Y = np.arange(300) % 30


def converted(model):
    return model.fit(X[:300].numpy(), Y), convert_sklearn(model, X[:20])


@pytest.fixture(scope="module")
def forest():
    return converted(ExtraTreesClassifier(8, random_state=0))


@pytest.mark.parametrize("rows", [1, 127, 200])
def test_few_rows_and_many_end_in_scikit_learns_leaves(rows, forest):
    model, trees = forest
    sparse = trees.compact()
    assert isinstance(sparse, SparseTrees)
    assert sparse.values.numel() < trees.values.numel() / 20
    boosted = converted(HistGradientBoostingClassifier(max_iter=3))
    for theirs, ours in [forest, (model, sparse), boosted]:
        assert_allclose(ours(X[-rows:]), theirs.predict_proba(X[-rows:].numpy()), atol=1e-6)


def test_compiled_trees_stay_out_of_a_pickle(forest):
    expected = forest[1](X)
    content = pickle.dumps(forest[1])
    assert b"sklearn" not in content
    assert_allclose(pickle.loads(content)(X), expected)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("children", (0, 0), 10**6),
        ("children", (0, 0), -1),
        ("children", (0, 1), 0),
        ("children", (-1, slice(None)), 1),
        ("feature", 0, -1),
        ("roots", 1, 0),
        ("roots", 1, 2),
        ("roots", -1, 10**6),
        ("columns", 0, 30),
        ("starts", 3, 10**6),
    ],
)
def test_an_index_that_leads_astray_is_refused(name, place, value, forest):
    trees = forest[1].compact()
    (damaged := getattr(trees, name).clone())[place] = value
    with pytest.raises(ValueError, match=r"trees|ind"):
        replace(trees, **{name: damaged})


def test_a_column_that_is_not_there_is_never_read(forest):
    with pytest.raises(DubitoError, match="columns that it lacks"):
        replace(forest[1], feature=forest[1].feature + 1)(X)


def test_a_file_with_such_trees_does_not_load(tmp_path):
    model = dubito.Classifier(method="bma(members=[extra-trees])").fit(X[:60].numpy(), Y[:60] % 2)
    model.save(path := tmp_path / "model")
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {k: file.get_tensor(k).clone() for k in file.keys()}  # noqa: SIM118
    for tensor in tensors.values():
        if tensor.shape[1:] == (2,) and not tensor.is_floating_point():
            tensor[0] = 10**6
    save_file(tensors, path, header)
    rewrite(path, str)
    with pytest.raises(DubitoError, match="leads out of it"):
        dubito.load(path)


def test_a_rounded_threshold_divides_floats_as_before():
    exact = np.random.default_rng(0).normal(size=1000)
    below = rounded_down(exact)
    assert (below <= exact).all()
    assert (np.nextafter(below, np.float32(np.inf)) > exact).all()
