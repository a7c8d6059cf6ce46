"""From a path or standard input to bytes that can be read twice, and from those to lines."""

import gzip
import io
import math
import shutil
import sys
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from dubito.data.files.options import LONGEST_LINE, check_growth
from dubito.errors import DubitoError

STDIN = "-"

_BLOCK, _LINES = 2**20, 2000
_WINDOWS = [f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 932, 949, 950)]
_NARROW, _WIDE = ["utf_8", *_WINDOWS, "gb18030"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# A few accents fit many code pages, so the Western one may look so much more garbled and still win.
_WESTERN_LEAD = 0.3


def name_of(path: str) -> str:
    """The file as messages call it."""
    return "Standard input" if path == STDIN else path


def is_parquet_folder(path: str) -> bool:
    """Whether it holds Parquet files and nothing else, as a partitioned table does."""
    files = (f for f in Path(path).expanduser().rglob("[!._]*") if f.is_file())
    first = next(files, None)
    return (
        first is not None
        and first.suffix == ".parquet"
        and all(f.suffix == ".parquet" for f in files)
    )


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked. A pipe or a gzip file goes through a temporary file."""
    with ExitStack() as stack:
        if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
            raise DubitoError(
                "Nothing is piped to standard input. Pipe a table in, or name a file."
            )
        file: IO[bytes] = sys.stdin.buffer
        if path != STDIN:
            try:
                file = stack.enter_context(Path(path).expanduser().open("rb"))
            except FileNotFoundError:
                raise DubitoError(f"There is no file {path}. Check the path.") from None
            except OSError as error:
                raise DubitoError(
                    f"Cannot read {path}: {error.strerror}. Check the path."
                ) from None
        if not file.seekable():
            shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile()))
            file = copy
        if start_of(file).startswith(b"\x1f\x8b"):
            _unpack(name_of(path), file, copy := stack.enter_context(tempfile.TemporaryFile()))
            file = copy
        yield file


def start_of(file: IO[bytes]) -> bytes:
    """The first few bytes. The file is left at its start."""
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    return start


def encoding_of(file: IO[bytes], usual: str | None) -> str:
    """Unicode if the file is in that, or else the `usual` or the likeliest code page."""
    file.seek(0)
    sample = file.read(_BLOCK)
    page = iana_name(usual, strict=False) if usual and not usual.startswith("utf") else ""
    # In UTF-16, every digit and separator has a zero byte.
    if not (is_wide := sample.count(0) > 1 + len(sample) / 100):
        file.seek(0)
        lines = iter(partial(file.readline, 4 * LONGEST_LINE), b"")
        sample = b"".join(islice((line for line in lines if not line.isascii()), _LINES))
    wanted = _WIDE if is_wide else [*_NARROW, page]
    matches = from_bytes(sample, cp_isolation=wanted, threshold=math.inf)
    leads = {"cp1252": _WESTERN_LEAD, page: 100, "utf_8": 200}
    names = {n: m.chaos - leads.get(n, 0) for m in matches for n in m.could_be_from_charset}
    return min(names, key=names.__getitem__, default="utf_8")


def lines_of(name: str, file: IO[bytes], encoding: str) -> Generator[str, None, None]:
    """Every line from the start, with its ending."""
    file.seek(0)
    text, number = io.TextIOWrapper(file, encoding, newline=""), 0
    try:
        while line := text.readline(LONGEST_LINE + 1):
            number += 1
            if "\0" in line:
                raise DubitoError(
                    f"{name} is not a text table: line {number} holds a zero byte. Give a CSV, "
                    "Excel (.xlsx) or Parquet file, or name its encoding with --encoding."
                )
            if len(line) > LONGEST_LINE:
                raise DubitoError(
                    f"{name}, line {number}, is over the limit of {LONGEST_LINE:,} characters. "
                    "Give a table with one row on each line."
                )
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise DubitoError(
            f"{name} is not text in {encoding}. Give a CSV, Excel (.xlsx) or Parquet file, or "
            "name its encoding with --encoding."
        ) from error
    finally:
        if not file.closed:
            text.detach()


def _unpack(name: str, packed: IO[bytes], out: IO[bytes]) -> None:
    try:
        with gzip.open(packed) as file:
            while block := file.read(_BLOCK):
                check_growth(name, packed.tell(), out.tell() + len(block))
                out.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DubitoError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
