import pytest

from dubito.data.files.options import Options
from dubito.data.files.training import Roles, read_training


@pytest.fixture
def read(tmp_path):
    def run(content, target="y", **options):
        if content is not None:
            (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        data = read_training(
            str(tmp_path / "t"), Roles(target), Options(**options), run.notes.append
        )
        return data.x.assign(y=data.y).to_dict("list")

    run.notes = []
    return run
