"""sr_watch and sr_post, with Sarracenia's subscribers downstream."""

import os

import pytest

from tests.rig.commands import Program, put, run, tree
from tests.rig.pump import content, difference


@pytest.mark.parametrize(("version", "form"), [("v2", "v02"), ("sr3", "v02"), ("sr3", "v03")])
def test_their_mirror_follows(pump, tmp_path, version, form):
    source, mirror = pump.sources["http"], tmp_path / "mirror"
    mirror.mkdir()
    reader = pump.theirs(version, "subscribe", form, "mirror True", f"directory {mirror}", "accept .*")
    lines = [f"post_broker {pump.poster.url}", f"post_exchange {pump.exchange}", f"post_topic_prefix {form}.post"]
    lines += [f"post_base_url {source.url}{source.path}/", f"post_base_dir {source.root}"]
    lines += ["dialect sr3", "post_on_start"] if form == "v03" else []

    def follows():
        reader.wait(lambda: tree(mirror) == tree(source.root), lambda: difference(tree(mirror), tree(source.root)))

    put(source.root, "posted", content("posted"))
    run("sr_post", "-c", Program("post", "p", *lines).name, source.root / "posted")
    follows()
    for name in ("changed", "removed", "old", "d/a"):
        put(source.root, name, content(name))
    watch = Program("watch", "w", *lines, f"path {source.root}", "settle 0.1")
    watch.run("start")
    follows()
    watch.wait(lambda: not watch.status()["backlog"])
    put(source.root, "changed", content("anew"), age=10**6)
    (source.root / "removed").unlink()
    (source.root / "old").rename(source.root / "renamed")
    (source.root / "d").rename(source.root / "e")
    (source.root / "link").symlink_to("renamed")
    follows()
    assert os.readlink(mirror / "link") == "renamed"
