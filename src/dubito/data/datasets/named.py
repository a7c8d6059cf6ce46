"""Data sets by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dubito.data.datasets.camvid import read_camvid
from dubito.data.datasets.cifar import CIFARS, read_cifar
from dubito.data.datasets.idx import read_idx
from dubito.data.datasets.locate import locate
from dubito.data.datasets.uci import TABLES, read_uci
from dubito.errors import DubitoError, check_choice
from dubito.storage.files import PathLike


class Dataset(NamedTuple):
    """Inputs and targets. Images are (rows, channels, height, width): uint8, or floats to 1."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def load_dataset(name: str, data_dir: PathLike | None = None, *, split: int = 0) -> Dataset:
    """Load "digits", which is bundled, or "mnist", "fashion-mnist", "cifar10" or "cifar100".

    Parameters
    ----------
    name : str
        One of those; "camvid", whose targets are masks; or a UCI regression table: "boston",
        "concrete", "energy", "kin8nm", "power", "wine" or "yacht".
    data_dir : path or None
        Files are read from `data_dir/name`, and the UCI tables from `data_dir/uci`. None is a
        cache, to which all but CamVid and those tables are downloaded once.
    split : int
        For a UCI table, which of its 20 standard splits to take, from 0.

    Examples
    --------
    >>> X_train, y_train, X_test, y_test = load_dataset("digits")
    >>> X_train.shape, X_test.shape
    ((1197, 1, 8, 8), (600, 1, 8, 8))
    """
    check_choice("data set", name, [*LOADERS, *TABLES])
    if name in TABLES:
        return Dataset(*read_uci(name, data_dir, split))
    if split:
        raise DubitoError(f"{name} has one fixed test set. Leave split out.")
    return LOADERS[name](data_dir)


def _digits(data_dir: PathLike | None) -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    # The rows come writer by writer, so a cut keeps most test writers out of training.
    return Dataset(images[:-600], labels[:-600], images[-600:], labels[-600:])


@dataclass(frozen=True)
class _Idx:
    url: str
    md5: tuple[str, ...]
    """Of the four downloads."""
    sha256: tuple[str, ...]
    """Of their unpacked bytes."""


_IDX_FILES = [
    f"{part}-{content}-ubyte.gz"
    for part in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]
_IDX = {
    "mnist": _Idx(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": _Idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


def _idx(name: str, data_dir: PathLike | None) -> Dataset:
    source = _IDX[name]
    files = {file: f"md5:{md5}" for file, md5 in zip(_IDX_FILES, source.md5, strict=True)}
    paths = locate(name, source.url, files, data_dir)
    X, y, X_test, y_test = map(read_idx, paths, source.sha256)
    return Dataset(X[:, None], y.astype(np.int64), X_test[:, None], y_test.astype(np.int64))


def _cifar(name: str, data_dir: PathLike | None) -> Dataset:
    return Dataset(*read_cifar(name, data_dir))


LOADERS: dict[str, Callable[[PathLike | None], Dataset]] = {
    "digits": _digits,
    **{name: partial(_idx, name) for name in _IDX},
    **{name: partial(_cifar, name) for name in CIFARS},
    "camvid": lambda data_dir: Dataset(*read_camvid(data_dir)),
}
