import shutil
import tempfile
from pathlib import Path

import pytest

from tests.rig.stages import Stages


@pytest.fixture
def stages(tmp_path):
    with Stages(tmp_path.resolve()) as stages:
        yield stages


@pytest.fixture
def elsewhere(tmp_path, stages):
    """A directory on another file system."""
    directory = Path(tempfile.mkdtemp(dir="/dev/shm"))
    assert directory.stat().st_dev != tmp_path.stat().st_dev
    yield directory
    stages.close()  # a worker may still be at work in it
    shutil.rmtree(directory)
