import errno
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from support import Small, python
from torch import nn

import dubito
from dubito import Classifier, DubitoError
from dubito.storage import archive


@pytest.fixture
def saved(blobs, tmp_path):
    model = Classifier("mlp(hidden=[3])", epochs=1, device="cpu").fit(*blobs)
    model.save(tmp_path / "model.dubito")
    return model, tmp_path / "model.dubito"


def test_a_new_process_needs_only_the_path(saved):
    model, path = saved
    code = (
        f"import dubito; print(dubito.load({str(path)!r}).predict_proba([[1, 2, 3, 4]]).tolist())"
    )
    found = json.loads(python("-c", code).stdout)
    np.testing.assert_allclose(found, model.predict_proba([[1, 2, 3, 4]]), atol=1e-6)


def test_the_file_is_safetensors_with_json(saved):
    with safe_open(saved[1], "np") as file:
        header = file.metadata()
    assert (header["format"], header["version"]) == ("dubito-model", "1")
    assert json.loads(header["content"])["items"]["model"]["fields"]["method"] == "ensemble"


def test_a_cut_or_a_flipped_bit_is_noticed(saved):
    whole = saved[1].read_bytes()
    flipped = whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]
    for content in (b"", whole[:5], whole[:200], whole[:-1], flipped):
        saved[1].write_bytes(content)
        with pytest.raises(DubitoError, match="cut off, damaged"):
            dubito.load(saved[1])


def test_a_pickle_is_not_run(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "m").write_bytes(pickle.dumps(Touching()))
    with pytest.raises(DubitoError, match="not a dubito model"):
        dubito.load(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format(tmp_path):
    (tmp_path / "m").write_bytes(archive.pack({}, format="dubito-model", version="99"))
    with pytest.raises(DubitoError, match=r"format 99.*Upgrade"):
        dubito.load(tmp_path / "m")


def test_a_full_disk_leaves_the_earlier_file(saved, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, path = saved
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DubitoError, match="No space left"):
        model.set_params(epochs=2).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:This net computes")
def test_an_own_module_must_be_given_again(blobs, tmp_path):
    model = Classifier(Small, epochs=1).fit(*blobs)
    model.save(tmp_path / "m")
    with pytest.raises(DubitoError, match=r"\(Small\).*net="):
        dubito.load(tmp_path / "m")
    for other in (nn.Linear(4, 3), Small(5)):
        with pytest.raises(DubitoError, match="does not match the saved weights"):
            dubito.load(tmp_path / "m", net=other)
    for net in (Small, Small()):
        loaded = dubito.load(tmp_path / "m", net=net)
        assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))


def test_a_model_of_rows_far_from_zero_loads(line, tmp_path):
    X = (1e6 + line[0]) * 1e30
    model = dubito.Regressor("mlp", "shift-aware", epochs=1, validation=0.3).fit(X, line[1])
    model.save(tmp_path / "m")
    assert_array_equal(dubito.load(tmp_path / "m").predict(X), model.predict(X))
