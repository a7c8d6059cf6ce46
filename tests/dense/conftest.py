import pytest
from scenes import scene_files, scenes, tagged

from dubito import Classifier


@pytest.fixture(scope="session")
def segmenter():
    return Classifier("unet(width=4, depth=1)", "ensemble(members=2)", epochs=8).fit(*scenes(200))


@pytest.fixture(scope="session")
def tagger():
    return Classifier(method="heads(folds=2)", epochs=8).fit(*tagged(300))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Images and masks in files, and the default model for them."""
    images, masks = scene_files(tmp_path_factory.mktemp("scenes"), 40)
    return images, masks, Classifier(epochs=6).fit(images, masks)
