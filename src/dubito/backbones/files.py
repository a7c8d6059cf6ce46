"""Finding a pretrained model's files, on the Hugging Face Hub or in a folder."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import Any

from dubito.backbones.base import BackboneUnavailable
from dubito.errors import DubitoError

# All that features depend on. A folder's other files are neither hashed nor downloaded.
_SETTINGS = (
    "config.json preprocessor_config.json tokenizer.json tokenizer_config.json vocab.txt "
    "vocab.json merges.txt special_tokens_map.json added_tokens.json *.model modules.json "
    "sentence_bert_config.json *_Pooling/config.json"
).split()
# transformers reads the second kind with torch's weights_only, which runs no code.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")


def check_installed() -> None:
    if not (find_spec("transformers") and find_spec("huggingface_hub")):
        raise BackboneUnavailable(
            "A pretrained backbone needs transformers. Run: pip install 'dubito[pretrained]'"
        )


def locate(name: str, revision: str = "") -> tuple[Path, str]:
    """The folder with a model's files, and its revision on the Hub if it is from there."""
    check_installed()
    folder = Path(name).expanduser()
    if folder.is_dir() and not revision:
        if not _is_whole(folder):
            raise DubitoError(
                f"{name} holds no model: that takes config.json and model.safetensors, as "
                "save_pretrained writes them."
            )
        return folder.resolve(), ""
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise DubitoError(
            f"There is no folder {name}, for the backbone. Check the path. For a model whose "
            "backbone has moved, call dubito.load(path, backbone=FOLDER) and save it again."
        )
    folder = _download(name, revision or None)
    return folder, folder.name


def verified(name: str, revision: str, digest: str) -> Path:
    """The folder of a model that was used before. The network is asked only if it is not here."""
    check_installed()
    for weights in _WEIGHTS if revision else ():
        with suppress(OSError):
            if digest_of(folder := _snapshot(name, revision, weights, cached=True)) == digest:
                return folder
    if digest_of(folder := locate(name, revision)[0]) != digest:
        raise DubitoError(
            f"The backbone {name} has other weights or settings than this model was trained on. "
            "Give a copy of the original, as in dubito.load(path, backbone=FOLDER), or fit again."
        )
    return folder


def digest_of(folder: Path) -> str:
    """SHA-256 over the weights and the settings, which is the same wherever they are copied."""
    files = sorted({file for pattern in _SETTINGS for file in folder.glob(pattern)})
    total = hashlib.sha256()
    for file in files + _weights(folder):
        status = file.stat()
        total.update(_hash(file, status.st_size, status.st_ctime_ns))
    return total.hexdigest()


@lru_cache(maxsize=256)
def _hash(file: Path, size: int, changed: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(_weights(folder))


def _download(name: str, revision: str | None) -> Path:
    """With no network, the Hub's client gives what its cache holds."""
    try:
        for weights in _WEIGHTS:
            if _is_whole(folder := _snapshot(name, revision, weights, cached=False)):
                return folder
        cause = "it has no weights for torch"
    except Exception as error:  # Those of the Hub and of its HTTP client have no common base.
        cause = (
            shorten(str(error).strip().partition("\n")[0], 200).rstrip(". ") or type(error).__name__
        )
    raise BackboneUnavailable(
        f"Could not download the backbone {name} ({cause}). Check the name and the network, or "
        f"run 'hf download {name} --local-dir FOLDER' elsewhere and give that folder."
    )


def _snapshot(name: str, revision: str | None, weights: str, cached: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Delayed(tqdm):
        """Shows a download, but not a check that finds every file in the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2})

    folder = snapshot_download(
        name,
        revision=revision,
        allow_patterns=[*_SETTINGS, weights],
        ignore_patterns=["onnx/*", "openvino/*"],
        local_files_only=cached,
        tqdm_class=Delayed,
    )
    return Path(folder)
