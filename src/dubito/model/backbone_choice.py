"""Which backbone, if any, a fit takes for its images and texts, and the one pass that it makes."""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import nn

from dubito.core.dictionary import keys_of
from dubito.core.method import Method
from dubito.data import items
from dubito.data.embedded import LONE_NAMES, EmbeddedColumn, EmbeddedFrame, cells_of
from dubito.data.embedding import Embedder, item_of, opened, text_of
from dubito.data.greys import GreyRange
from dubito.data.image_files import BrokenImage, grey_range_of, survey
from dubito.data.inputs import Inputs
from dubito.data.preprocessed import Preprocessed
from dubito.data.sources import InMemory, Stream
from dubito.data.tables.choosing import mean_words
from dubito.data.tables.frame import Frame, reasons
from dubito.data.tables.media import find_media
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError, listed
from dubito.methods.settings import Settings
from dubito.nets.backbones.base import (
    ARRAYS,
    IMAGES,
    TEXTS,
    Backbone,
    BackboneUnavailable,
    NetworkBackbone,
)
from dubito.nets.backbones.files import locate
from dubito.nets.backbones.hub import HubBackbone
from dubito.nets.backbones.literacy import Literacy
from dubito.nets.backbones.module import ModuleBackbone
from dubito.nets.backbones.ngrams import WIDTH_ALONE, WIDTH_IN_A_TABLE, NGrams
from dubito.nets.backbones.preprocessing import reads
from dubito.report.progress import counting_rows
from dubito.storage.records import walk

MULTILINGUAL = "multilingual texts"
DEFAULTS = {
    IMAGES: "facebook/dinov2-small",
    TEXTS: "sentence-transformers/all-MiniLM-L6-v2",
    MULTILINGUAL: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

# Images up to this size are trained on from nothing, and larger ones are then cut down to it.
_SMALL = 64
# A backbone that a user names is refused if it knows less of the texts' characters than this.
_LEAST_KNOWN = 0.25


@dataclass(frozen=True, eq=False)
class Reading:
    """The training rows, ready for the rest of a fit."""

    source: InMemory | Stream
    inputs: Inputs | None = None
    """None where the rows are plain numbers, pixels or columns."""
    y: np.ndarray | None = None
    """The targets that came with the given rows, where `source` does not hold them."""
    kept: np.ndarray | None = None
    """Which of the given rows it holds, if some may have been skipped."""
    notes: list[str] = field(default_factory=list)
    """What was chosen for the user."""
    grey_range: GreyRange | None = None
    """What any pixels were read with."""


@dataclass(eq=False)
class MediaReader:
    """Turns any images and texts into features, a backbone's own inputs, or pixels."""

    source: InMemory | Stream
    settings: Settings
    method: Method
    skip_broken: bool
    as_checkpointed: bool
    """Whether to choose, pool and weigh as for a checkpoint of format 1."""

    def __post_init__(self) -> None:
        settings, self.notes = self.settings, list[str]()
        self.auto = "backbone" in settings.unset
        spelled = isinstance(settings.backbone, str) and settings.backbone.lower() == "none"
        self.given: Any = None if spelled else settings.backbone
        self.named = not self.auto and self.given is not None
        self.own_net = not isinstance(settings.net, str)
        self.adapts = any(each.adapts_backbone for each in walk(self.method, Method))

    def read(self) -> Reading:
        if (
            isinstance(self.source, InMemory)
            and (column := _lone_column(self.source.x)) is not None
        ):
            self.source = replace(self.source, x=column)
        if self.source.table is None:
            return self._alone(next(self.source.chunks())[0])
        if self.own_net and not self.named:
            return Reading(self.source)
        return self._in_table(self.source.table)

    def _alone(self, first: Any) -> Reading:
        """Rows that are each one item or one array."""
        if items.are_items(first):
            takes = items.kind_of(first)
        elif not self.named:
            return Reading(self.source)
        elif keys_of(first):
            raise DubitoError(
                "A backbone takes no dictionary. Give the texts or images themselves."
            )
        else:
            takes = (
                IMAGES if first.ndim == 4 or (first.ndim, first.dtype) == (3, np.uint8) else ARRAYS
            )
            if not isinstance(self.given, nn.Module) and first.ndim == 3:
                takes = IMAGES
        held = isinstance(self.source, InMemory) and items.are_items(first)
        sample = cast(InMemory, self.source).x if held else cells_of(first[:200], takes)
        if takes == IMAGES and not self._wants_backbone(sample):
            return self._as_pixels()
        if takes == TEXTS and self.own_net and self.auto:
            raise DubitoError(
                "X holds texts, and your module takes numbers. Pass its tokenizer's output as X, "
                "or give the module as backbone=, or name a backbone whose features it should get."
            )
        if takes == IMAGES and isinstance(self.settings.augment, str) and not self.adapts:
            raise DubitoError(
                "A backbone reads each image once, so augment can change nothing. Leave it out, or "
                "use method='lora'."
            )
        name = LONE_NAMES[takes]
        if (backbone := self._backbone(sample, takes, alone=True)) is None:
            return self._as_pixels()
        if self.adapts:
            return self._for_adapters(name, backbone)
        how = self._embedder(keep_items=held)
        parts, targets = [], []
        with counting_rows(backbone, self.source.rows, self.settings.verbose) as advance:
            for chunk, y in self.source.chunks():
                parts.append(replace(how, advance=advance)(backbone, cells_of(chunk, takes)))
                targets.append(y)
        cells = np.concatenate(parts)
        kept = pd.notna(cells) if takes == IMAGES else np.ones(len(cells), bool)
        if takes == IMAGES and held:
            _present(sample)
        table = pd.DataFrame({name: cells[kept]}, dtype=object)
        inputs = self._frame_for(backbone, cells[kept])
        return Reading(InMemory(table), inputs, _joined(targets), kept, self.notes)

    def _frame_for(self, backbone: Backbone, cells: np.ndarray) -> EmbeddedFrame:
        name = LONE_NAMES[backbone.takes]
        column = EmbeddedColumn.of(name, cells, backbone, alone=True)
        return EmbeddedFrame.over(Frame((0,)), (name,), [column])

    def _in_table(self, table: pd.DataFrame) -> Reading:
        table = table.set_axis([*map(str, table.columns)], axis=1).copy(deep=False)
        plain, media = find_media(table, eager=self.named or self.adapts)
        if self.named and not media:
            why = f" Set aside: {reasons(plain.aside)}." if plain.aside else ""
            raise DubitoError(
                f"The backbone has nothing to read: no column among {listed(table.columns)} holds "
                f"free text, or the paths of images that exist.{why} Check the table, or leave "
                "the backbone out."
            )
        if plain.used and self.given is None:
            return self._without_media(table, plain, media)
        alone, backbones = not plain.used and len(media) == 1, {}
        for name, takes in media.items():
            cells = table[name].to_numpy(object)
            if backbone := self._backbone(cells, takes, alone, set(media.values())):
                backbones[name] = backbone
        if not backbones:
            if media and not plain.used:
                raise DubitoError(
                    " ".join(self.notes) + " A table's images need a backbone; without one, give "
                    "a folder or a list of them."
                )
            return self._without_media(table, plain, media)
        if self.adapts:
            if not alone:
                raise DubitoError(
                    "lora takes one column of images or texts, and nothing else. Leave the other "
                    "columns out, or use another method."
                )
            return self._for_adapters(*backbones.popitem())
        columns, required = [], self.named or not plain.used
        self.skip_broken |= not required
        for name, backbone in backbones.items():
            with counting_rows(backbone, len(table), self.settings.verbose) as advance:
                cells = self._embedder(advance=advance)(backbone, table[name].to_numpy(object))
            table[name] = pd.Series(cells, table.index, object)
            column = EmbeddedColumn.of(name, cells, backbone, alone=not plain.used)
            columns.append(replace(column, required=required))
        aside = {name: why for name, why in plain.aside.items() if name not in backbones}
        inputs = EmbeddedFrame.over(replace(plain, aside=aside), plain.names, columns)
        return Reading(replace(self.source, x=table), inputs, notes=self.notes)

    def _without_media(self, table: pd.DataFrame, plain: Frame, media: dict[str, str]) -> Reading:
        if media or not plain.used:
            plain = Frame.of(table)  # Sentences that repeat are a category after all.
        images = [name for name in plain.aside if media.get(name) == IMAGES]
        aside = plain.aside | dict.fromkeys(images, "images, with no backbone to read them")
        return Reading(self.source, replace(plain, aside=aside), notes=self.notes)

    def _wants_backbone(self, images: np.ndarray) -> bool:
        if not self.auto:
            return self.named
        from_nothing = "net" not in self.settings.unset or self.method.needs_pixels
        if from_nothing or (self.settings.augment is not None and not self.adapts):
            return False
        return self.adapts or max(survey(items.probe(images)).size) > _SMALL

    def _backbone(
        self, cells: np.ndarray, takes: str, alone: bool, wanted: set[str] | None = None
    ) -> Backbone | None:
        """None for images that get none. A named one serves those of the `wanted` that it can."""
        texts = [*map(text_of, items.probe(cells))] if takes == TEXTS else []
        backbone = self._named(cells, takes, several=len(wanted or ()) > 1)
        if isinstance(backbone, HubBackbone) and texts:
            _check_known(backbone, texts)
        if backbone is None and self.given is not None:
            backbone = self._default(takes, texts)
        if takes != TEXTS:
            return backbone and replace(backbone, grey_range=self._grey_range(cells))
        if backbone:
            return backbone
        texts = [text_of(cell) for cell in cells if not items.is_blank(cell)]
        width = WIDTH_ALONE if alone else WIDTH_IN_A_TABLE
        return NGrams.of(texts, width, 1) if self.as_checkpointed else NGrams.of(texts, width)

    def _named(self, cells: np.ndarray, takes: str, several: bool) -> Backbone | None:
        given, own_pooling = self.given, not self.as_checkpointed
        if isinstance(given, nn.Module):
            if not (several and takes == TEXTS):
                return ModuleBackbone.of(given, takes, _first_readable(cells, takes), own_pooling)
        elif self.named and (not several or reads(locate(os.fspath(given))[0], takes)):
            return HubBackbone.of(os.fspath(given), takes, own_pooling)
        return None

    def _default(self, takes: str, texts: list[str]) -> Backbone | None:
        try:
            backbone = HubBackbone.of(DEFAULTS[takes], takes)
            if texts and not self.as_checkpointed:
                backbone = _most_literate(backbone, texts)
        except BackboneUnavailable as error:
            if self.adapts:
                raise
            instead = "Texts are read as n-grams" if takes == TEXTS else "Images get no backbone"
            self._note(f"{instead}, which is far less accurate. {error}")
            return None
        self._note(f"The {takes} are read by the pretrained backbone {backbone}.")
        return backbone

    def _grey_range(self, images: np.ndarray) -> GreyRange | None:
        return None if self.as_checkpointed else grey_range_of(map(item_of, images))

    def _as_pixels(self) -> Reading:
        parts, targets = zip(*self.source.chunks(), strict=True)
        images, y = np.concatenate(parts), _joined(targets)
        found, grey_range = survey(images), self._grey_range(images)
        shape = self._shape_for(images)
        if not found.alike or shape[:0:-1] != found.size:
            self._note(f"Images are resized to {shape[2]}×{shape[1]}.")
        pixels, kept = items.readable_pixels(images, shape, grey_range, self.skip_broken)
        return Reading(InMemory(pixels), None, y, kept, self.notes, grey_range)

    def _shape_for(self, images: np.ndarray) -> tuple[int, int, int]:
        return items.shape_for_module(images) if self.own_net else survey(images).shape(_SMALL)

    def _for_adapters(self, name: str, backbone: Backbone) -> Reading:
        if not isinstance(backbone, NetworkBackbone) or self.own_net:
            raise DubitoError(
                "lora adapts either a pretrained backbone or your own net. Give exactly one."
            )
        parts, targets = zip(*self.source.chunks(), strict=True)
        cells = np.concatenate(
            [
                part[name].to_numpy(object)
                if isinstance(part, pd.DataFrame)
                else cells_of(part, backbone.takes)
                for part in parts
            ]
        )
        inputs = Preprocessed.of(backbone, name, _first_readable(cells, backbone.takes))
        if backbone.takes != IMAGES:
            return Reading(InMemory(cells, _joined(targets)), inputs, notes=self.notes)
        kept = _present(cells)
        kept[kept] = [items.is_readable(cell, self.skip_broken) for cell in cells[kept]]
        # Preprocessed images are large, so they are read again in each epoch.
        rows = Stream(cells[kept], collate=items.objects)
        return Reading(rows, inputs, _joined(targets), kept, self.notes)

    def _embedder(self, **options: Any) -> Embedder:
        return Embedder(resolve_device(self.settings.device), self.skip_broken, **options)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _most_literate(english: HubBackbone, texts: list[str]) -> HubBackbone:
    """The English backbone, unless the multilingual one reads the texts clearly better."""
    if (usual := Literacy.of(english.processor, texts)).is_fluent:
        return english
    try:
        other = HubBackbone.of(DEFAULTS[MULTILINGUAL], TEXTS)
        if Literacy.of(other.processor, texts).beats(usual):
            return other
    except BackboneUnavailable as error:
        if not usual.knows_the_script:
            raise BackboneUnavailable(f"{english} cannot read the texts. {error}") from error
    if usual.reads:
        return english
    raise BackboneUnavailable("No default backbone knows their characters. Name one that does.")


def _check_known(backbone: HubBackbone, texts: list[str]) -> None:
    if (unknown := Literacy.of(backbone.processor, texts).unknown) > 1 - _LEAST_KNOWN:
        raise DubitoError(
            f"The backbone {backbone} cannot read these texts: {unknown:.0%} of their characters "
            "are unknown to it. Name one for their language, or leave the backbone as auto."
        )


def _lone_column(x: Any) -> np.ndarray | None:
    """The images or texts in an array of one column, as scikit-learn's transformers give it."""
    if not isinstance(x, np.ndarray) or x.shape[1:] != (1,) or x.dtype.kind not in "OU":
        return None
    if (column := items.as_items(x[:, 0])) is None or not (some := items.probe(column)):
        return None
    return column if items.kind_of(some) == IMAGES or mean_words([*map(str, some)]) > 1 else None


def _present(images: np.ndarray) -> np.ndarray:
    """Which rows have an image. The others are named, since they are left out."""
    blank = np.array([*map(items.is_blank, images)])
    if blank.any():
        rows = listed(np.flatnonzero(blank).tolist())
        warnings.warn(f"Rows with no image are left out: {rows}, counted from 0.", stacklevel=2)
    return ~blank


def _first_readable(cells: np.ndarray, takes: str) -> Any:
    for cell in items.probe(cells):
        with suppress(BrokenImage):
            return opened(cell, takes)
    raise DubitoError(f"None of the {takes} in X can be read. Check them.")


def _joined(targets: Any) -> np.ndarray | None:
    return None if targets[0] is None else np.concatenate(targets)
