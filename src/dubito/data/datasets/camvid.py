"""CamVid's street scenes with their masks, in SegNet's split and its 11 classes.

Source: Brostow, Fauqueur and Cipolla 2009; as arranged by Kendall. It is not for commercial use, so
it is never downloaded.
"""

from pathlib import Path

import numpy as np

from dubito.data.datasets.locate import DataMissing, cache_dir
from dubito.data.dense.masks import MaskFiles, resized
from dubito.data.files.masks import paired
from dubito.data.folders import list_images
from dubito.data.image_files import pixels_of
from dubito.storage.files import PathLike

_SHAPE, _CLASSES, _VOID = (3, 90, 120), 11, 255


def read_camvid(data_dir: PathLike | None) -> list[np.ndarray]:
    """The training images and masks, and those for testing, at 120×90."""
    root = Path(data_dir or cache_dir()).expanduser() / "camvid"
    found = []
    for part in ("train", "test"):
        images, masks = root / part / "images", root / part / "masks"
        if not images.is_dir():  # SegNet's own layout.
            images, masks = root / part, root / f"{part}annot"
        if not masks.is_dir():
            raise DataMissing(
                f"camvid is not in {root.parent}. Put SegNet's folders train, trainannot, test and "
                f"testannot in {root}, or name the folder that holds camvid/ with --data-dir."
            )
        files = list_images(str(images), lambda note: None)
        targets = MaskFiles.of(paired(files, str(masks), lambda note: None))
        y = np.stack([resized(mask, _SHAPE[1:]) for mask in targets])
        found.append(np.stack([pixels_of(file, _SHAPE, None) for file in files.values()]))
        found.append(np.where(y < _CLASSES, y, _VOID).astype(np.uint8))
    return found
