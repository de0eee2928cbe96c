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
