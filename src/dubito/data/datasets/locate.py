"""Finding a data set's files on this machine, or downloading them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pooch

from dubito.data.datasets.progress import Progress
from dubito.errors import DubitoError
from dubito.storage.files import PathLike

# Where Debian's dataset-* packages put their files.
_SYSTEM = Path("/usr/share/datasets")


class DataMissing(DubitoError):
    """A data set is not here and cannot be downloaded."""


def cache_dir() -> Path:
    """The folder for downloads: $DUBITO_CACHE, or the system's cache folder for this user."""
    return Path(os.environ.get("DUBITO_CACHE") or pooch.os_cache("dubito"))


def search(dataset: str, names: Sequence[str], data_dir: PathLike | None) -> list[Path] | None:
    """The files, from the first folder that has them all. They may have been gunzipped."""
    folders = [cache_dir() / dataset, _SYSTEM / dataset]
    if data_dir is not None:
        root = Path(data_dir).expanduser()
        if not root.is_dir():
            raise DubitoError(f"The data folder {data_dir} does not exist. Check the path.")
        # torchvision keeps them under MNIST/raw or FashionMNIST/raw.
        plain = dataset.replace("-", "")
        alike = [sub for sub in sorted(root.iterdir()) if _plain(sub.name) == plain]
        folders = [*alike, *(sub / "raw" for sub in alike), *folders]
        # Files such as train.npz could be any data set's, unless their folder says whose.
        if _plain(root.resolve().name) == plain or _plain(names[0]).startswith(plain):
            folders.insert(0, root)
    for folder in folders:
        spellings = [[folder / name, folder / name.removesuffix(".gz")] for name in names]
        paths = [next((path for path in each if path.is_file()), None) for each in spellings]
        if all(paths):
            return [path for path in paths if path]
    return None


def locate(
    dataset: str, url: str, files: Mapping[str, str], data_dir: PathLike | None
) -> list[Path]:
    """The files, downloaded if they are not here and no `data_dir` says where they should be.

    `files` maps each name to the checksum of its download.
    """
    if paths := search(dataset, list(files), data_dir):
        return paths
    folder = (cache_dir() if data_dir is None else Path(data_dir)) / dataset
    cure = f"Put {', '.join(files)} (from {url}) in {folder}"
    if data_dir is not None:
        raise DataMissing(
            f"{dataset} is not in {data_dir}. {cure}, or name no data folder to download them."
        )
    try:
        return [
            Path(pooch.retrieve(url + name, checksum, name, folder, progressbar=Progress(name)))
            for name, checksum in files.items()
        ]
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise DataMissing(
            f"Could not download {dataset} ({cause}). {cure}, or name the folder that holds "
            f"{dataset}/ with --data-dir."
        ) from error


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
