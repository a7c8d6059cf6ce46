"""`dubito predict`: a table of words, or a folder with a mask and a map of doubt for each image."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubito.cli.console import say
from dubito.cli.dense.reading import DenseRows
from dubito.data.dense.pictures import are_colours, colours_of
from dubito.data.files.masks import by_stems
from dubito.errors import DubitoError, counted
from dubito.model.dense.tables import image_row, pixel_answers, ranked
from dubito.model.predict_table import TablePredictor
from dubito.report.progress import counting_rows
from dubito.report.text import to_csv
from dubito.storage.files import write_atomically, writing
from dubito.use.predict.maps import answers

_TABLE, _MASKS, _DOUBT = "ranking.csv", "masks", "doubt"
_TABLE_START = b"rank,file,"


def write_words(predictor: TablePredictor, rows: DenseRows, out: Path | None) -> None:
    table = predictor.table(rows.x)
    with writing(out) if out else nullcontext(sys.stdout.buffer) as file:
        file.write(to_csv(table).encode(errors="replace"))


def write_masks(predictor: TablePredictor, rows: DenseRows, out: Path | None) -> None:
    """Each image's files are written as soon as it is predicted."""
    if out is None:
        raise DubitoError("The model gives a mask for each image. Name a folder for them with -o.")
    model, folder, stems = predictor.model, out.expanduser(), by_stems(rows.names, "images")
    _claim(folder, rows)
    classes, summaries = model.likelihood.labels, []
    with counting_rows("masks", len(stems), True) as advance:
        each = zip(stems.items(), answers(model, rows.x, predictor.monitor), strict=True)
        for (stem, name), answer in each:
            pixels = pixel_answers(answer.map, predictor.threshold)
            for part, picture in _pictures(pixels, classes).items():
                kind = "tiff" if picture.mode == "F" else "png"
                with writing(folder / part / f"{stem}.{kind}") as file:
                    picture.save(file, kind)
            summaries.append({"file": name} | image_row(pixels, answer.unfamiliar))
            advance(1)
    table = ranked(summaries).sort_values("rank")
    write_atomically(folder / _TABLE, to_csv(table).encode(errors="replace"))
    say(
        f"Wrote {_MASKS}/ and {_DOUBT}/ for {counted(len(table), 'image')} to {out}. {_TABLE} has "
        "those to look at first at its top."
    )


def _claim(folder: Path, rows: DenseRows) -> None:
    """Refuse a folder whose files are not an earlier prediction's: its masks may be the truth."""
    table = folder / _TABLE
    is_ours = table.is_file() and table.read_bytes().startswith(_TABLE_START)
    if folder.is_file() or (
        not is_ours and any((folder / n).exists() for n in (_TABLE, _MASKS, _DOUBT))
    ):
        raise DubitoError(
            f"{folder} holds something else, which would be lost to predictions. Give a new folder."
        )
    written = [(folder / name).resolve() for name in (_MASKS, _DOUBT)]
    if any(Path(file).resolve().is_relative_to(own) for file in rows.x.x for own in written):
        raise DubitoError(f"The output would overwrite the images in {folder}. Give a new folder.")
    if not is_ours:  # Then a run that is interrupted can be made again.
        write_atomically(table, _TABLE_START + b"unfamiliar\n")


def _pictures(pixels: dict[str, np.ndarray], classes: np.ndarray) -> dict[str, Image.Image]:
    """A number's are floats. For classes, doubt is white where all are equally likely."""
    predicted, doubt = pixels["prediction"], pixels["doubt"]
    if not len(classes):
        pair = predicted.astype(np.float32), doubt.astype(np.float32)
        return dict(zip((_MASKS, _DOUBT), map(Image.fromarray, pair), strict=True))
    grey = (255 * doubt / np.log(len(classes))).round().clip(0, 255).astype(np.uint8)
    return {_MASKS: _mask(predicted, classes), _DOUBT: Image.fromarray(grey)}


def _mask(places: np.ndarray, classes: np.ndarray) -> Image.Image:
    """With the values of the training masks. Classes that are names get their places."""
    if are_colours(classes):
        return Image.fromarray(colours_of(classes)[places])
    numbers: Any = pd.Series(classes).infer_objects().to_numpy()
    is_whole = numbers.dtype.kind in "biuf" and numbers.min() >= 0 and numbers.max() < 2**16
    numbers = numbers.astype(np.int64) if is_whole else np.arange(len(classes))
    if numbers.max() > 255:
        return Image.fromarray(numbers.astype(np.uint16)[places])
    mask = Image.fromarray(numbers.astype(np.uint8)[places])
    if set(numbers) != {0, 255}:  # Small numbers would all look black.
        palette = np.zeros((256, 3), np.uint8)
        palette[numbers] = colours_of(classes)
        mask.putpalette(palette.tobytes())
    return mask
