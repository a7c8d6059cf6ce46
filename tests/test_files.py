import os
import stat
import sys
import tempfile

import pytest

from dubito import DubitoError
from dubito.storage.files import check_writable, write_atomically, writing

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
@pytest.mark.parametrize("earlier", [0o600, 0o664, 0o400])
def test_a_file_keeps_its_mode_and_its_draft_is_private(tmp_path, earlier):
    (path := tmp_path / "m").touch()
    path.chmod(earlier)
    with writing(path) as file:
        file.write(b"new")
        assert [mode(draft) for draft in tmp_path.glob(".m.*")] == [0o600]
    assert (mode(path), path.read_text()) == (earlier, "new")


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "m", "new")
    assert mode(tmp_path / "m") == mode(tmp_path / "usual")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs to change owners")
def test_a_file_keeps_its_owner_or_else_no_other_group_gains(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    (path := tmp_path / "m").touch()
    path.chmod(0o664)
    os.chown(path, 1234, 5678)
    write_atomically(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1234, 5678, 0o664)
    monkeypatch.setattr(os, "chown", refuse)
    write_atomically(path, "newer")
    assert mode(path) == 0o644


def test_an_error_in_another_file_is_not_put_down_to_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), writing(tmp_path / "m"):
        (tmp_path / "input").read_text()
    assert not list(tmp_path.iterdir())


def test_a_folder_that_refuses_is_asked_once(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: pytest.fail("may spin"))
    check_writable(tmp_path / "new" / "m")
    assert not list(tmp_path.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.open", refuse)
        with pytest.raises(DubitoError, match="Permission denied"):
            check_writable(tmp_path / "m")
