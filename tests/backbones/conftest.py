import pytest
import tiny_backbones


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of classes, its files and their labels."""
    folder = tmp_path_factory.mktemp("photos")
    return folder, *tiny_backbones.picture_files(folder, 60)


@pytest.fixture
def offline(monkeypatch):
    """`auto` asks for a model on the Hub, which cannot be reached."""

    def unreachable(*arguments, **options):
        raise ConnectionError("No route to host")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    monkeypatch.setattr("dubito.model.backbone_choice.DEFAULTS", {"images": "a/b", "texts": "a/c"})
