import os
import time

import pytest

from befit import Error
from befit.files import map_file, write_file


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    def chunks():
        yield b"new"
        raise OSError(28, "No space left on device")

    write_file(tmp_path / "f", [b"old"])
    with pytest.raises(Error, match=r"cannot write .*f: No space left"):
        write_file(tmp_path / "f", chunks())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("f", b"old")]


def test_a_replaced_file_keeps_its_mode_and_its_readers(tmp_path):
    write_file(tmp_path / "f", [b"old"])
    (tmp_path / "f").chmod(0o640)
    view = map_file(tmp_path / "f")
    write_file(tmp_path / "f", [b"n", b"ew"])
    assert (bytes(view), bytes(map_file(tmp_path / "f"))) == (b"old", b"new")
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o640


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Error, match=r"cannot read .*absent: No such file"):
        map_file(tmp_path / "absent")


def test_a_draft_has_no_name_until_it_is_whole(tmp_path):
    def chunks():
        yield b"new"
        assert not os.listdir(tmp_path)

    write_file(tmp_path / "f", chunks())
    (tmp_path / "usual").touch()
    assert (tmp_path / "f").read_bytes() == b"new"
    assert (tmp_path / "f").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_without_unnamed_files_the_next_write_removes_abandoned_drafts_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # what a kernel that lacks the flag sees of it

    def chunks(age):
        yield b"new"
        (draft,) = set(os.listdir(tmp_path)) - {"mine.tmp"}
        os.utime(tmp_path / draft, (time.time() - age,) * 2)
        write_file(tmp_path / "other", [])
        assert set(os.listdir(tmp_path)) == {"mine.tmp", "other"} | ({draft} if age < 3600 else set())
        (tmp_path / "other").unlink()

    (tmp_path / "mine.tmp").touch()
    os.utime(tmp_path / "mine.tmp", (0, 0))
    with pytest.raises(Error, match="cannot write"):
        write_file(tmp_path / "f", chunks(age=4000))
    write_file(tmp_path / "f", chunks(age=60))
    assert (tmp_path / "f").read_bytes() == b"new"
