"""A trained classifier of `transformers`, whose one pass gives a row's features and its logits."""

from __future__ import annotations

import copy
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor

from dubito.errors import DubitoError, listed
from dubito.nets.backbones import preprocessing
from dubito.nets.backbones.base import IMAGES, TEXTS, WORDS, Backbone
from dubito.nets.backbones.files import SAFELY, digest_of, loading, locate, settings_in, verified
from dubito.nets.backbones.pooling import described
from dubito.nets.backbones.positions import of_each_word, run_on_tokens, side_by_side
from dubito.process import taking_turns
from dubito.storage.records import OPTIONAL, UNSTORED

_SEGMENTER = "ForSemanticSegmentation"
_HEADS = {"ForSequenceClassification": TEXTS, "ForImageClassification": IMAGES}
_HEADS |= {"ForTokenClassification": WORDS, _SEGMENTER: IMAGES}
_SAMPLE_TEXTS = ("It was good, and I would go again.", "Why does this not work?")
# Of the logits' size. Half precision and other processors round nearly so much.
_MOST_ROUNDING = 0.01
_CPU = torch.device("cpu")


class _Network(NamedTuple):
    model: Any
    processor: Any
    """Its tokenizer or image processor."""


def is_pipeline(value: Any) -> bool:
    """Whether it is one of `transformers`, which need not be installed."""
    return any(kind.__module__ == "transformers.pipelines.base" for kind in type(value).__mro__)


@dataclass(frozen=True, eq=False, repr=False)
class HubClassifier(Backbone, kind="hub-classifier", holds_rows=False):
    """Its `features` are `width` numbers that describe a row, and then the logits."""

    labels: tuple[str, ...] = ()
    name: str = ""
    """On the Hub, or a folder. Empty for a model that is only in memory."""
    revision: str = ""
    sample_logits: tuple[float, ...] = ()
    """For fixed rows, by which another model is noticed."""
    grid: tuple[int, ...] | None = field(default=None, metadata=OPTIONAL)
    """For a segmenter, the size of its logits. For a tagger, empty."""
    live: _Network | None = field(default=None, metadata=UNSTORED)
    """A user's own, which is then used in place of a second copy."""

    @classmethod
    def named(cls, name: str) -> HubClassifier:
        folder, revision = locate(name)
        takes = _takes(settings_in(folder, "config.json").get("architectures") or [], name)
        name = name if revision else str(folder)
        return cls(takes, 0, digest_of(folder), name=name, revision=revision).tried()

    @classmethod
    def of_pipeline(cls, pipeline: Any) -> HubClassifier:
        """With a name too, if it still has the weights of the files that it came from."""
        takes, live = _live(pipeline)
        found, name = cls(takes, 0, "", live=live).tried(), live.model.name_or_path
        with suppress(DubitoError, OSError):
            folder, revision = locate(
                name, getattr(live.model.config, "_commit_hash", None) or "", cached=True
            )
            if _has_weights_of(live.model, folder) and _prepares_alike(
                live.processor, folder, takes
            ):
                name = name if revision else str(folder)
                return replace(found, digest=digest_of(folder), name=name, revision=revision)
        return found

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        found, given = cls(**stored), supplied.get("net")
        if is_pipeline(given):
            found = replace(found, live=_live(given)[1])
        elif isinstance(given, str | Path):
            other = cls.named(str(given))
            found = replace(found, digest=other.digest, name=other.name, revision=other.revision)
        elif given is not None or not found.name:
            raise DubitoError(
                "This file wraps a Hugging Face pipeline of your own, and a file holds no code. "
                "Load it with dubito.load(path, net=pipeline). For the command line, save the "
                "pipeline with save_pretrained, and wrap that folder."
            )
        else:
            verified(found.name, found.revision, found.digest)
            return found
        if not found.gives_its_logits():
            raise DubitoError(
                "net is not the classifier that this file was calibrated for: it predicts "
                "otherwise. Give that very model, or wrap this one and calibrate it."
            )
        return found

    def __str__(self) -> str:
        return self.name or "the wrapped pipeline"

    @cached_property
    def identity(self) -> str:
        return str([self.kind, self.digest, self.sample_logits])

    def part_read(self, text: str) -> str:
        return preprocessing.tokenised_part(self._network(_CPU).processor, text)

    def batches(self, items: Sequence[Any], device: torch.device) -> Iterator[list[int]]:
        if self.takes == TEXTS and not _pads_safely(self._network(device)):
            return ([place] for place in range(len(items)))
        return super().batches(items, device)

    def features(self, items: Sequence[Any], device: torch.device) -> Tensor:
        model, processor = self._network(device)
        with torch.no_grad():
            if self.takes == WORDS:
                found = of_each_word(processor, items, partial(_tagged, model), model.device)
            else:
                about, logits = self._run(items, device)
                found = side_by_side(about, logits.movedim(1, -1)).cpu()
        if not found.isfinite().all():
            raise DubitoError(f"The model {self} gives NaN or infinity. Check its weights.")
        return found

    def _run(self, items: Sequence[Any], device: torch.device) -> tuple[Tensor, Tensor]:
        """What describes each text or image, and its logits."""
        model, processor = self._network(device)
        if self.takes == TEXTS:
            given = preprocessing.padded_tokens(processor, items)
        else:
            is_cropped = _SEGMENTER in type(model).__name__ and getattr(
                processor, "do_center_crop", False
            )
            options = {"do_center_crop": False} if is_cropped else {}
            pixels = preprocessing.pixels(processor, items, **options)
            given = {"pixel_values": pixels.to(model.dtype)}
        given = {name: values.to(model.device) for name, values in given.items()}
        returned = model(**given, output_hidden_states=True, return_dict=True)
        layers, logits = returned.get("hidden_states"), returned.logits.float()
        if layers := layers or returned.get("encoder_hidden_states"):
            return described(layers, given.get("attention_mask")), logits
        return logits.reshape(*logits.shape[:2], -1).mean(2), logits

    def _network(self, device: torch.device) -> _Network:
        if self.live is not None:
            return self.live
        with taking_turns():
            return _loaded(self.name, self.revision, self.digest, self.takes, device)

    @property
    def _samples(self) -> Sequence[Any]:
        if self.takes == IMAGES:
            return [Image.radial_gradient("L"), Image.linear_gradient("L")]
        return _SAMPLE_TEXTS if self.takes == TEXTS else [(text,) for text in _SAMPLE_TEXTS]

    def logits_of_samples(self) -> Tensor:
        """Of each sample, or of its first position."""
        each = [self.features([sample], _CPU)[0, self.width :] for sample in self._samples]
        return torch.cat([logits[: len(self.labels)] for logits in each])

    def tried(self) -> HubClassifier:
        """With its labels, and with what a sample shows."""
        config = self._network(_CPU).model.config
        if config.problem_type == "multi_label_classification":
            raise DubitoError(
                f"{self} gives several labels for a row, and wrap takes one target. Wrap a "
                "function that gives one label's probability."
            )
        labels = tuple(str(config.id2label[place]) for place in range(config.num_labels))
        # ImageNet has a bird and a machine that are both called "crane".
        labels = tuple(
            f"{own} ({at})" if labels.count(own) > 1 else own for at, own in enumerate(labels)
        )
        grid: tuple[int, ...] | None = () if self.takes == WORDS else None
        if _SEGMENTER in type(self._network(_CPU).model).__name__:
            with torch.no_grad():
                grid = tuple(self._run(self._samples[:1], _CPU)[1].shape[2:])
        width = self.features(self._samples[:1], _CPU).shape[1] - math.prod(grid or ()) * len(
            labels
        )
        found = replace(self, width=width, labels=labels, grid=grid)
        return replace(found, sample_logits=tuple(found.logits_of_samples().tolist()))

    def gives_its_logits(self) -> bool:
        with suppress(DubitoError, AttributeError, TypeError, ValueError):  # It takes other rows.
            found = self.logits_of_samples()
            known = torch.tensor(self.sample_logits)
            if found.shape == known.shape:
                return bool((found - known).norm() <= _MOST_ROUNDING * known.norm())
        return False


def _tagged(model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    about, returned = run_on_tokens(model, tokens)
    return about, returned.logits.float()


def _takes(architectures: Sequence[str], name: str) -> str:
    for head, takes in _HEADS.items():
        if any(head in architecture for architecture in architectures):
            return takes
    found = listed(architectures) or "a bare model"
    raise DubitoError(
        f"{name} is no classifier, tagger or segmenter, but {found}. To train one on its features, "
        "give it as backbone= to a Classifier."
    )


def _live(pipeline: Any) -> tuple[str, _Network]:
    model = pipeline.model
    takes = _takes([type(model).__name__], "This pipeline's model")
    if pipeline.task == "zero-shot-classification":
        raise DubitoError(
            "A zero-shot pipeline has no classes of its own. Wrap a function that calls it with "
            "your labels, and returns their probabilities."
        )
    if model.training:
        raise DubitoError("The pipeline's model is in training mode. Call its eval() first.")
    if takes == IMAGES:
        return takes, _Network(model, pipeline.image_processor)
    tokenizer = copy.copy(pipeline.tokenizer)
    tokenizer.model_max_length = preprocessing.most_tokens(tokenizer, model.config.to_dict())
    return takes, _Network(model, tokenizer)


def _pads_safely(network: _Network) -> bool:
    """Padding on the left would move a text's positions, and so tie its answer to its batch."""
    model, tokenizer = network
    known = None not in (tokenizer.pad_token, getattr(model.config, "pad_token_id", None))
    return known and tokenizer.padding_side == "right"


@lru_cache(maxsize=2)
@torch.inference_mode(False)
def _loaded(name: str, revision: str, digest: str, takes: str, device: torch.device) -> _Network:
    folder = verified(name, revision, digest)
    with loading(folder, "model", "Load it yourself, and wrap its pipeline") as library:
        (own, *_) = settings_in(folder, "config.json")["architectures"]
        kind = getattr(library, "AutoModel" + next(head for head in _HEADS if head in own))
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, weights_only=True, **SAFELY
        )
    if lacking := sorted(report["missing_keys"]):
        raise DubitoError(f"{name} has no weights for {listed(lacking, 3)}. Use another model.")
    return _Network(model.to(device).eval(), preprocessing.read_processor(folder, takes))


def _prepares_alike(processor: Any, folder: Path, takes: str) -> bool:
    stored = preprocessing.fingerprint_of(preprocessing.read_processor(folder, takes), takes)
    with suppress(DubitoError):
        preprocessing.check_fingerprint(processor, takes, stored, "")
        return True
    return False


def _has_weights_of(model: Any, folder: Path) -> bool:
    """By their values alone, since `transformers` renames some as it loads them."""
    stored = set()
    for file in folder.glob("model*.safetensors"):
        with safe_open(file, "pt") as tensors:
            keys = tensors.keys()
        for key in keys:
            with safe_open(file, "pt") as tensors:  # Anew, so that what was read is let go.
                stored.add(_checksum(tensors.get_tensor(key)))
    return all(_checksum(weights) in stored for weights in model.parameters())


def _checksum(weights: Tensor) -> int:
    return zlib.crc32(weights.detach().float().cpu().contiguous().numpy().data)
