import os

import pytest

from tests.rig.sites import Memory, names


@pytest.mark.parametrize("name", ["pipe", "device"])
def test_only_regular_files_are_read(connect, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to(os.devnull)
    site = connect("file:")
    assert names(site, str(tmp_path)) == ["device"]
    assert "not a regular file" in str(site.fetch(str(tmp_path / name), Memory()).exception())
