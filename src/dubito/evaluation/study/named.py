"""Finding a study by its path or its name."""

from importlib import resources
from pathlib import Path

from dubito.errors import DubitoError, check_choice


def presets() -> dict[str, str]:
    """The text of each preset, by name."""
    files = sorted((resources.files("dubito.evaluation.study") / "presets").iterdir(), key=str)
    return {f.name[:-5]: f.read_text("utf-8") for f in files if f.name.endswith(".toml")}


def find_study(study: str) -> bytes:
    """The content of a TOML file, or of a preset."""
    path = Path(study).expanduser()
    if path.is_file():
        return path.read_bytes()
    if path.suffix or len(path.parts) > 1:
        raise DubitoError(f"There is no file {study}. Check the path, or name a preset.")
    check_choice("preset", study, presets())
    return presets()[study].encode()
