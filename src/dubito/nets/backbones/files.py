"""Finding and opening a pretrained model's files, on the Hugging Face Hub or in a folder."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import Any

from dubito.core.seeds import seeded
from dubito.errors import DubitoError
from dubito.nets.backbones.base import BackboneUnavailable

SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}

# These are hashed. A backbone's fingerprint covers any other file that its preprocessing reads.
_SETTINGS = (
    "config.json preprocessor_config.json tokenizer.json tokenizer_config.json vocab.txt "
    "vocab.json merges.txt special_tokens_map.json added_tokens.json *.model modules.json "
    "sentence_bert_config.json *_Pooling/config.json"
).split()
_ALSO_DOWNLOADED = ["processor_config.json", "*.codes", "*.spm"]
# transformers reads the second kind with torch's weights_only, which runs no code.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")


def check_installed() -> None:
    if not (find_spec("transformers") and find_spec("huggingface_hub")):
        raise BackboneUnavailable(
            "A pretrained backbone needs transformers. Run: pip install 'dubito[pretrained]'"
        )


def locate(name: str, revision: str = "", cached: bool = False) -> tuple[Path, str]:
    """The folder with a model's files, and its revision on the Hub if it is from there.

    With `cached`, the network is not asked.
    """
    check_installed()
    folder = Path(name).expanduser()
    if folder.is_dir() and not revision:
        if not _is_whole(folder):
            raise DubitoError(
                f"{name} holds no model: that takes config.json and model.safetensors, as "
                "save_pretrained writes them."
            )
        return folder.resolve(), ""
    if folder.is_file() and not revision:
        raise DubitoError(
            f"{name} is a file, and a pretrained model is a folder or a name on the Hub. Load any "
            "other model yourself, and give the object."
        )
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise DubitoError(
            f"There is no folder {name}, for the backbone. Check the path. For a model whose "
            "backbone has moved, call dubito.load(path, backbone=FOLDER) and save it again."
        )
    folder = _download(name, revision or None, cached)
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
        total.update(_hash(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return total.hexdigest()


def settings_in(folder: Path, pattern: str) -> dict[str, Any]:
    """Those of the first such JSON file, if there is one."""
    return next((json.loads(file.read_bytes()) for file in folder.glob(pattern)), {})


@contextmanager
def loading(folder: Path, what: str, without_its_code: str) -> Iterator[Any]:
    """`transformers`, with no draw from the global generators and no report on unused heads."""
    with seeded(0):
        import transformers

        logging = transformers.utils.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except Exception as error:  # Damaged files fail in each library's own way.
            if "trust_remote_code" in str(error):
                raise DubitoError(
                    f"The {what} in {folder} needs code of its own, which dubito never runs. "
                    f"{without_its_code}."
                ) from error
            raise DubitoError(
                f"Cannot read the backbone's {what} in {folder} ({_gist(error)}). Fetch it again, "
                "or use another."
            ) from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()


def _gist(error: Exception) -> str:
    """A library may put its cause on any line."""
    return shorten(str(error), 300).rstrip(". ") or type(error).__name__


@lru_cache(maxsize=256)
def _hash(file: Path, *status: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(_weights(folder))


def _download(name: str, revision: str | None, cached: bool) -> Path:
    """With no network, the Hub's client gives what its cache holds."""
    cure = "Check the name and the network"
    try:
        for weights in _WEIGHTS:
            if _is_whole(folder := _snapshot(name, revision, weights, cached)):
                return folder
        cause = "it has no weights for torch"
    except Exception as error:  # Those of the Hub and of its HTTP client have no common base.
        from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

        cause = _gist(error)
        if isinstance(error, GatedRepoError | RepositoryNotFoundError):
            gated = isinstance(error, GatedRepoError)
            cause = "it is gated" if gated else "there is no such model, or it is private"
            cure = "Accept its terms on the Hub" if gated else "Check the name"
            cure += " and log in with 'hf auth login'"
    raise BackboneUnavailable(
        f"Could not download the backbone {name} ({cause}). {cure}, or "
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
        allow_patterns=[*_SETTINGS, *_ALSO_DOWNLOADED, weights],
        ignore_patterns=["onnx/*", "openvino/*"],
        local_files_only=cached,
        tqdm_class=Delayed,
    )
    return Path(folder)
