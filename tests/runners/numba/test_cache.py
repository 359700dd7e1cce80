"""Machine code is loaded only from where no other user could have put it."""

import os
import stat
import sys

import pytest
from numba.core import config

from runners.numba.compiler import cache

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX permissions")


@pytest.fixture
def file(tmp_path, monkeypatch):
    """That of the code for "key", in a new cache that was made under the loosest umask."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "above" / "chosen"))
    before = os.umask(0)
    try:
        cache.write("key", b"code")
    finally:
        os.umask(before)
    return cache.folder() / "key.code"


def test_what_it_makes_is_private(file, caplog):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:3])] == [0o600, 0o700, 0o700, 0o700]
    assert cache.read("key") == b"code"
    assert not caplog.records


@pytest.mark.parametrize(
    ("level", "mode"), [(0, 0o666), (0, 0o660), (1, 0o777), (1, 0o770), (1, 0o1777), (2, 0o777), (3, 0o757)]
)
def test_what_others_can_write_to_is_not_loaded_and_that_is_said_once(file, caplog, level, mode):
    path = (file, *file.parents)[level]
    path.chmod(mode)
    assert cache.read("key") is cache.read("key") is None
    (record,) = caplog.records
    assert f"other users can write to {path};" in record.message


def test_nothing_is_written_to_such_a_folder(file):
    file.parent.chmod(0o777)
    cache.write("other", b"code")
    assert list(file.parent.iterdir()) == [file]


def test_a_sticky_folder_above_it_is_safe(file):
    file.parents[1].chmod(0o1777)
    assert cache.read("key") == b"code"


@pytest.mark.parametrize("level", range(3))
def test_what_belongs_to_another_user_is_not_loaded(file, caplog, monkeypatch, level):
    if os.geteuid() == 0:
        os.chown((file, *file.parents)[level], 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.read("key") is None
    assert "another user" in caplog.text


def test_a_linked_folder_is_judged_by_where_it_leads(file, tmp_path):
    (tmp_path / "elsewhere").mkdir(0o700)
    file.parent.symlink_to(file.parent.rename(tmp_path / "elsewhere" / "code"))
    assert cache.read("key") == b"code"
    (tmp_path / "elsewhere").chmod(0o777)
    assert cache.read("key") is None


def test_a_linked_file_is_neither_loaded_nor_written_through(file, tmp_path):
    file.symlink_to(target := file.rename(tmp_path / "target"))
    assert cache.read("key") is None
    cache.write("key", b"other")
    assert cache.read("key") == b"other"
    assert target.read_bytes().endswith(b"code")
