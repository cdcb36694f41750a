"""One sender config, run by Sarracenia and by us, between Sarracenia's watch and its subscriber."""

import pytest

from sr_poll import wire
from tests.rig.commands import put, tree
from tests.rig.pump import PREFIXES, content, difference
from tests.rig.sources import Source

NAMES = ("a.txt", "deep/er/b.grib2", "radar/c.gif")


@pytest.mark.parametrize(("version", "form"), [("v2", "v02"), ("sr3", "v03")])
def test_we_send_and_announce_as_theirs_does(pump, source_server, tmp_path, version, form):
    data, inbox = tmp_path / "data", tmp_path / "inbox"
    data.mkdir()
    far = {who: Source("sftp", source_server("sftp")) for who in ("ours", "theirs")}
    onward = {who: pump.new_exchange() for who in far}
    taps = {who: pump.tap(onward[who]) for who in far}

    def config(who):
        url, path = f"{far[who].url}/", far[who].path
        own = [f"destination {url}"] if version == "v2" else [f"sendTo {url}", "accelThreshold 0"]
        posting = (
            f"post_broker {pump.poster.url}",
            f"post_exchange {onward[who]}",
            f"post_topic_prefix {PREFIXES[form]}",
        )
        rules = f"directory {path}/gifs", r"accept .*\.gif DESTFN=latest", f"directory {path}", "accept .*"
        return *own, f"base_dir {data}", *posting, f"post_base_url {url}", *rules

    theirs = pump.theirs(version, "sender", form, *config("theirs"))
    ours = pump.ours("sender", "push", f"dialect {version}", *config("ours"))
    ours.run("start")
    fetching = "mirror False", f"directory {inbox}", "accept .*", "accelThreshold 0" * (version == "sr3")
    fetch = pump.theirs(version, "subscribe", form, *fetching, exchange=onward["ours"])
    posting = f"post_broker {pump.poster.url}", f"post_exchange {pump.exchange}", f"post_topic_prefix {PREFIXES[form]}"
    served = "post_base_url http://127.0.0.1:9/", f"post_base_dir {data}", f"path {data}"
    for name in NAMES:
        put(data, name, content(name))
    pump.peer(version, "watch", "w", *posting, *served, "sleep 0.1", "post_on_start True")

    wanted = {name.replace("radar/c.gif", "gifs/radar/latest"): content(name) for name in NAMES}
    for who, sender in (("theirs", theirs), ("ours", ours)):
        sender.wait(lambda who=who: tree(far[who].root) == wanted)
    flat = {name.rpartition("/")[2]: each for name, each in wanted.items()}
    fetch.wait(lambda: tree(inbox) == flat, lambda: difference(tree(inbox), flat))

    def announced(who):
        files = (file for file in map(wire.decode, taps[who].drain()) if file.operation == "file")
        return {(file.url.replace(far[who].path, ""), file.size, file.checksum) for file in files}

    theirs.wait(lambda: len(announced("theirs")) == len(NAMES))
    assert announced("ours") == announced("theirs")

    (data / "a.txt").unlink()
    ours.wait(lambda: "a.txt" not in tree(far["ours"].root))
    fetch.wait(lambda: "a.txt" not in tree(inbox))
