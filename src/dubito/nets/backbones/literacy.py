"""How well a tokenizer reads some texts, which decides the backbone that `auto` takes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dubito.process import taking_turns

_CHARACTERS_A_TEXT = 500
# Emoji and stray symbols make up less than this of real texts.
_MOST_UNKNOWN = 0.05
# With an English vocabulary, English has 0.65 (brand names) to 0.95; others are under 0.5.
_LEAST_KNOWN_WORDS = 0.65
# Another model must need so much fewer tokens to be worth its size.
_FEWER_TOKENS = 0.9
_SPELLING = 0.7
_WORD = re.compile(r"[^\W\d_]{3,}")


class Literacy(NamedTuple):
    unknown: float
    """The share of the characters that become the unknown token."""
    known_words: float
    """The share of the letters that stand in words which are one token each."""
    tokens: float
    """For each character, with each unknown character counted as one."""

    @classmethod
    def of(cls, tokenizer: Any, texts: Sequence[str]) -> "Literacy":
        """A tokenizer that cannot say where its tokens stand is taken to read all."""
        texts = [text[:_CHARACTERS_A_TEXT] for text in texts]
        if not (tokenizer.is_fast and (characters := len("".join("".join(texts).split())))):
            return cls(0, 1, 0)
        with taking_turns():
            found = tokenizer(
                texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
        unknown = tokens = known_letters = letters = 0
        for text, ids, spans in zip(texts, found.input_ids, found.offset_mapping, strict=True):
            starts = {}  # Of the known tokens, by their ends.
            for (start, end), token in zip(spans, ids, strict=True):
                if token == tokenizer.unk_token_id:
                    unknown += end - start
                else:
                    tokens, starts[end] = tokens + 1, start
            for word in _WORD.finditer(text):
                letters += len(word[0])
                known_letters += len(word[0]) * (starts.get(word.end(), len(text)) <= word.start())
        known_words = known_letters / letters if letters else 1
        return cls(unknown / characters, known_words, (tokens + unknown) / characters)

    @property
    def reads(self) -> bool:
        return self.unknown <= _MOST_UNKNOWN

    @property
    def knows_the_script(self) -> bool:
        """Whether it does more than spell the texts out, as an English one does with Russian."""
        return self.reads and self.tokens < _SPELLING

    @property
    def is_fluent(self) -> bool:
        """Whether the texts are in its own language."""
        return self.reads and self.known_words >= _LEAST_KNOWN_WORDS

    def beats(self, other: "Literacy") -> bool:
        return self.reads and (not other.reads or self.tokens < _FEWER_TOKENS * other.tokens)
