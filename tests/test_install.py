"""Installed as a stranger would, into a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.rig.processes import CHECKOUT, free_port
from tests.rig.sites import write_credentials

OUTSIDE = dict(os.environ)  # with the user's own pip settings and cache


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_and_bundled_plugins_load(way, tmp_path):
    clone, programs = tmp_path / "clone", tmp_path / "environment/bin"
    for folder in ("sr_poll", "plugins"):
        shutil.copytree(CHECKOUT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / file, clone)
    call(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if way == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone, env=OUTSIDE)
        (what,) = tmp_path.glob("sr_poll-*.whl")
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            call("git", *words, cwd=clone)
        what = f"git+{clone.as_uri()}"
    call(*pip, "--python", programs / "python", "install", "--no-compile", what, env=OUTSIDE)
    sources = {path.relative_to(clone) for path in (clone / "sr_poll").rglob("*") if path.is_file()}
    shutil.rmtree(clone)

    (installed,) = programs.parent.glob("lib/*/site-packages")
    assert [path for path in sources if not (installed / path).exists()] == []
    assert "every file arrived" in call(programs / "sr_poll", "demo", cwd=tmp_path)
    config = tmp_path / "feed.conf"
    config.write_text("outlet url\ndestination https://data.example.org/\non_html_page thredds\non_post post_log\n")
    assert "thredds.py" in call(programs / "sr_poll", "check", config, cwd=tmp_path)
    config.write_text("outlet url\ndestination s3://bucket/\n")
    write_credentials(f"s3://bucket s3_endpoint=http://127.0.0.1:{free_port()},s3_default_credentials")
    refusal = subprocess.run([programs / "sr_poll", "once", config], capture_output=True, text=True)
    assert "pip install '.[s3]'" in refusal.stderr
