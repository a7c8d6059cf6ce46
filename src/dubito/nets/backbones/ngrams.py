"""Features for text that need no download: TF-IDF of character n-grams."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.lazy import sklearn
from dubito.nets.backbones.base import TEXTS, Backbone
from dubito.storage.archive import digest
from dubito.storage.records import FEWEST_ROWS

WIDTH_ALONE, WIDTH_IN_A_TABLE = 2048, 512
"""How many features a text gets. Beside other columns, more would drown those out."""

_BUCKETS, _MOST_COUNTED, _BATCH = 2**17, 20_000, 1024
# Hashing takes some 300 bytes a character, so it gets so many at a time.
_CHARACTERS = 100_000
# A piece ends at a space if it can, which changes no n-gram.
_PIECE = re.compile(rf".{{1,{_CHARACTERS}}}(?:\s|\Z)|.{{{_CHARACTERS}}}", re.DOTALL)


@dataclass(frozen=True, eq=False)
class NGrams(Backbone, kind="n-grams", holds_rows=False):
    """N-grams are hashed into many buckets and weighted. The buckets are then folded into `width`
    features with alternating signs, which keeps the angles between texts.
    """

    weights: Tensor
    """Each bucket's inverse document frequency."""

    @classmethod
    def of(cls, texts: Sequence[str], width: int, fewest_texts: int = FEWEST_ROWS) -> Self:
        """An n-gram of fewer texts weighs as an unseen one does, so the weights spell none out."""
        counts = _counts(texts[:: 1 + len(texts) // _MOST_COUNTED])
        seen = np.bincount(counts.indices, minlength=_BUCKETS)
        seen[seen < fewest_texts] = 0
        weights = torch.from_numpy(1 + np.log((1 + counts.shape[0]) / (1 + seen))).half()
        return cls(TEXTS, width, digest([weights]), weights)

    def __str__(self) -> str:
        return "n-grams"

    def batches(self, items: Sequence[Any], device: torch.device) -> Iterator[list[int]]:
        return (part.tolist() for part in torch.arange(len(items)).split(_BATCH) if len(part))

    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        counts = _counts(items).tocoo()
        turn, feature = np.divmod(counts.col, self.width)
        values = (1 + np.log(counts.data)) * self.weights.numpy()[counts.col] * (1 - 2 * (turn % 2))
        folded = scipy.sparse.coo_array((values, (counts.row, feature)), (len(items), self.width))
        return torch.from_numpy(folded.toarray()).float()


def _counts(texts: Sequence[str]) -> Any:
    hashing = sklearn.feature_extraction.text.HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), n_features=_BUCKETS, alternate_sign=False, norm=None
    )
    parts, short, size = [], list[str](), 0
    for text in texts:
        if short and size + len(text) > _CHARACTERS:
            parts.append(hashing.transform(short))
            short, size = [], 0
        if len(text) > _CHARACTERS:
            parts.append(sum(hashing.transform([piece[0]]) for piece in _PIECE.finditer(text)))
        else:
            short.append(text)
            size += len(text)
    return scipy.sparse.vstack([*parts, hashing.transform(short)] if short else parts, "csr")
