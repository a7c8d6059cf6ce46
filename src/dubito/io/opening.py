"""From a path or standard input to bytes that can be read twice, and from those to lines."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

from dubito.errors import DubitoError
from dubito.io.options import LONGEST_LINE, check_growth

STDIN = "-"

_BLOCK = 2**20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS = [f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 932, 949, 950)]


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
    """A Unicode encoding if the file is in one, or else the `usual` or the likeliest code page."""
    start = start_of(file)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if max(start[::2].count(0), start[1::2].count(0)) > len(start) / 4:
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := file.read(_BLOCK):
            decoder.decode(block)
    except UnicodeDecodeError:
        if usual and not usual.startswith("utf"):
            return usual
        sample = b"\n".join(line for line in block.splitlines() if not line.isascii())
        found = charset_normalizer.from_bytes(sample, cp_isolation=[*_WINDOWS, "gb18030"])
        # A few accents fit many code pages, of which the Western one is much the commonest.
        western = sum(byte > 127 for byte in sample) < 0.1 * len(sample) or any(
            "cp1252" in each.could_be_from_charset and each.chaos <= found[0].chaos + 0.1
            for each in found
        )
        best = found.best()
        return "cp1252" if best is None or (western and _decodes(sample)) else best.encoding
    return "utf-8"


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


def _decodes(sample: bytes) -> bool:
    return "\ufffd" not in sample.decode("cp1252", "replace")


def _unpack(name: str, packed: IO[bytes], out: IO[bytes]) -> None:
    try:
        with gzip.open(packed) as file:
            while block := file.read(_BLOCK):
                check_growth(name, packed.tell(), out.tell() + len(block))
                out.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DubitoError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
