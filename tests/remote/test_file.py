import os

import pytest

from sr_poll.remote import file
from tests.rig.sites import Memory, names


@pytest.mark.parametrize("name", ["pipe", "device"])
def test_only_regular_files_are_read(connect, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to(os.devnull)
    site = connect("file:")
    assert names(site, str(tmp_path)) == ["device"]
    assert "not a regular file" in str(site.fetch(str(tmp_path / name), Memory()).exception())


def test_a_file_is_read_to_its_end_whatever_its_size_says(connect, tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"data")
    entry = file._entry
    monkeypatch.setattr(file, "_entry", lambda *args: entry(*args)._replace(size=2))
    assert connect("file:").fetch(str(tmp_path / "a"), sink := Memory()).result().size == 4
    assert sink.data == b"data"
