import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from dubito import DubitoError, load_dataset
from dubito.data.datasets import named
from dubito.data.datasets.idx import read_idx
from dubito.data.datasets.progress import Progress

IMAGES, LABELS = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.arange(4, dtype=np.uint8)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A tiny MNIST, in a folder and on a loopback server that stands for its home."""
    folder = tmp_path / "served" / "mnist"
    folder.mkdir(parents=True)
    contents = [idx(IMAGES), idx(LABELS)] * 2
    packed = [gzip.compress(content) for content in contents]
    for name, content in zip(named._IDX_FILES, packed, strict=True):
        (folder / name).write_bytes(content)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    source = named._Idx(
        f"http://127.0.0.1:{server.server_port}/",
        [hashlib.md5(content).hexdigest() for content in packed],
        [hashlib.sha256(content).hexdigest() for content in contents],
    )
    monkeypatch.setitem(named._IDX, "mnist", source)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder, server
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(mirror):
    first = load_dataset("mnist")
    for file in mirror[0].iterdir():
        file.unlink()
    assert (
        first.X_train.tolist() == load_dataset("mnist").X_test.tolist() == IMAGES[:, None].tolist()
    )


def test_a_slow_download_says_how_far_it_is(mirror, monkeypatch, capsys):
    monkeypatch.setattr("dubito.data.datasets.progress._FIRST_SECONDS", 0)
    load_dataset("mnist")
    assert capsys.readouterr().err.count(f"{named._IDX_FILES[0]}: 0.0 MB") == 1
    bar = Progress("file")
    bar.total, bar.start = 3e6, bar.start - 600
    bar.update(1e6)
    assert capsys.readouterr().err == "file: 1.0 MB of 3.0, 0:20:00 left\n"


def test_a_bad_download_is_not_kept(mirror, tmp_path):
    (mirror[0] / named._IDX_FILES[0]).write_bytes(b"a login page")
    with pytest.raises(DubitoError, match="checksum is wrong"):
        load_dataset("mnist")
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_offline_the_error_says_what_to_put_where(mirror, tmp_path):
    mirror[1].shutdown()
    mirror[1].server_close()
    with pytest.raises(DubitoError, match=r"Put train-images-idx3-ubyte\.gz, .* in .*cache.mnist"):
        load_dataset("mnist")
    with pytest.raises(DubitoError, match=r"mnist is not in .*t10k-labels"):
        load_dataset("mnist", tmp_path)


def test_a_data_folder_may_hold_unpacked_files_but_not_other_ones(mirror):
    folder, _ = mirror
    file = folder / named._IDX_FILES[1]
    file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
    file.unlink()
    for data_dir in (folder, folder.parent):
        assert load_dataset("mnist", data_dir).y_train.tolist() == [0, 1, 2, 3]
    file.with_suffix("").write_bytes(idx(LABELS[::-1]))
    with pytest.raises(DubitoError, match="checksum"):
        load_dataset("mnist", folder.parent)


@pytest.mark.parametrize("content", [idx(IMAGES), gzip.compress(idx(IMAGES))], ids=["raw", "gzip"])
def test_a_file_cut_anywhere_is_refused(tmp_path, content):
    for length in range(len(content)):
        (tmp_path / "file").write_bytes(content[:length])
        with pytest.raises(DubitoError, match="cut off or damaged"):
            read_idx(tmp_path / "file")
