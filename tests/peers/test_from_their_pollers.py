"""Sarracenia's pollers announce, and our subscriber downloads."""

import json
import os
import re

import pytest

from tests.rig.commands import put, tree
from tests.rig.pump import content, difference

FORMS = {
    ("v2", "v02"): [],
    ("v2", "v03"): ["post_topic_prefix v03.post"],
    ("sr3", "v02"): ["post_format v02", "post_topicPrefix v02.post"],
    ("sr3", "v03"): [],
}
PLAIN = ["a.txt", "deep/er/b.grib2", *(f"many/{number}.bin" for number in range(20))]
AWKWARD = ["a b.txt", "no#1.txt", "100%.txt", "a+b.txt", "météo.txt"]  # their pollers skip these in a web index


@pytest.mark.parametrize(("version", "form"), FORMS)
def test_we_fetch_what_they_announce(pump, tmp_path, version, form):
    pump.put_everywhere(PLAIN)
    for protocol in ("sftp", "ftp"):
        for name in AWKWARD:
            put(pump.sources[protocol].root, name, content(name))
    ours = pump.ours("subscribe", "fetch", f"topic_prefix {form}", "mirror True", f"directory {tmp_path}")
    peers = pump.their_pollers(version, *FORMS[version, form])

    def arrives(wanted):
        explain = lambda: f"{difference(tree(tmp_path), wanted)}\n{ours.log()[-3000:]}"  # noqa: E731
        peers[0].wait(lambda: tree(tmp_path) == wanted, explain)

    with ours.foreground():
        arrives(pump.mirrored())
        for source in pump.sources.values():
            os.replace(put(source.root.parent, "draft", content("changed", 4000), age=None), source.root / "a.txt")
        arrives(pump.mirrored())


@pytest.mark.parametrize("form", ["v02", "v03"])
def test_sr3s_directories_and_links_are_made(pump, tmp_path, form):
    source = pump.sources["sftp"]
    pump.sources = {"sftp": source}
    put(source.root, "data/real.txt", b"real")
    (source.root / "vacant").mkdir()
    (source.root / "latest").symlink_to("data/real.txt")
    ours = pump.ours("subscribe", "fetch", f"topic_prefix {form}", "mirror True", f"directory {tmp_path}")
    (peer,) = pump.their_pollers("sr3", *FORMS["sr3", form])
    copy = tmp_path / source.path.lstrip("/")
    with ours.foreground():
        peer.wait(lambda: (copy / "vacant").is_dir() and (copy / "data/real.txt").exists(), ours.log)
        if form == "v03":
            peer.wait((copy / "latest").exists, ours.log)
            assert os.readlink(copy / "latest") == "data/real.txt"
        else:  # in v02, sr3 leaves out where the link leads
            peer.wait(lambda: "announces a link but not the other name" in ours.log(), ours.log)


@pytest.mark.parametrize("form", ["v02", "v03"])
def test_our_reports_have_the_documented_form(pump, tmp_path, form):
    source = pump.sources["http"]
    pump.sources = {"http": source}
    put(source.root, "here", b"12345")
    lost = put(source.root, "lost")
    ours = pump.ours("subscribe", "fetch", f"topic_prefix {form}", "report_back on", f"directory {tmp_path}")
    reports = pump.tap(f"xs_{pump.reader.user}")
    pump.our_pollers(f"post_format {form}")[0].run("once")
    lost.unlink()
    ours.run("once", expect=None)

    done, failed = sorted(reports.wait(2), key=lambda message: b"/lost" in message.body)
    assert done.topic == failed.topic == f"{form}.report.{source.root.name}"
    if form == "v02":
        pattern = rf"\d{{14}}\.\d+ {source.url}/ {source.path}/here 201 \S+ {pump.reader.user} \d+\.\d+"
        assert re.fullmatch(pattern, done.body.decode())
        assert done.headers.items() >= {"message": "Downloaded", "parts": "1,5,1,0,0", "sum": "0,0"}.items()
        assert failed.body.split()[3] == b"499"
    else:
        body = json.loads(done.body)
        assert (body["relPath"], body["size"]) == (f"{source.path}/here", 5)
        assert body["report"].items() >= {"code": 201, "message": "Downloaded"}.items()
        assert json.loads(failed.body)["report"]["code"] == 499
