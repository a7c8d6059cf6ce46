"""CoNLL files: a word on each line with its tag last, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dubito.data.files import opening
from dubito.data.files.options import Options
from dubito.errors import DubitoError, counted

_NAME = re.compile(r"(?i).*\.(conll\w*|iob2?|bio)(\.txt)?(\.gz)?")
_COMMENT = re.compile(r"# ?\w+ ?= |# (id|newdoc|newpar)\b")
# CoNLL-U has ten columns, of which these are the word and its part of speech.
_UNIVERSAL, _FORM, _UPOS = 10, 1, 3


class Sentences(NamedTuple):
    words: list[list[str]]
    tags: list[list[str]] | None
    """None if each line is a word alone."""


def is_conll(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def read_conll(path: str, options: Options, labelled: bool) -> Sentences:
    """Columns are parted by tabs, or else by spaces."""
    name = opening.name_of(path)
    with opening.opened(path) as file:
        encoding = options.encoding or opening.encoding_of(file, None)
        sentences = [rows for rows in _sentences(opening.lines_of(name, file, encoding)) if rows]
    if not sentences:
        raise DubitoError(f"{name} has no words. Give a CoNLL file, with a word on each line.")
    (first, cells), *_ = sentences[0]
    for number, others in (row for rows in sentences for row in rows):
        if len(others) != len(cells):
            raise DubitoError(
                f"{name}, line {number}, has {counted(len(others), 'column')}, and line {first} "
                f"has {len(cells)}. Give each line a word and then its tag, or on every line the "
                "word alone."
            )
    if labelled and len(cells) == 1:
        raise DubitoError(f"{name} has no tags. Put each after its word, with a tab between.")
    table = [[cells for _, cells in rows] for rows in sentences]
    word, tag = 0, -1
    if len(cells) == _UNIVERSAL and cells[0][0].isdigit():
        word, tag = _FORM, _UPOS
        table = [[cells for cells in rows if cells[0].isdigit()] for rows in table]
    elif len(cells) > 2 and all(cells[0].isdigit() for rows in table for cells in rows):
        word = 1  # The first column counts the words.
    words, tags = ([[cells[place] for cells in rows] for rows in table] for place in (word, tag))
    return Sentences(words, tags if len(cells) > 1 else None)


def _sentences(lines: Iterator[str]) -> Iterator[list[tuple[int, list[str]]]]:
    """Each as its lines' numbers and cells."""
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        # Other spaces than these may be part of a word, or a word themselves.
        text = line.strip(" \t\r\n")
        if not text or text.startswith("-DOCSTART-"):
            yield rows
            rows = []
        elif rows or not _COMMENT.match(text):
            rows.append((number, re.split(r" *\t[ \t]*" if "\t" in text else " +", text)))
    yield rows
