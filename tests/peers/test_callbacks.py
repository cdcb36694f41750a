"""One callback under real sr3 and under us: what it sees, and what comes of what it does."""

import json

import pytest

from sr_poll import wire
from sr_poll.system.places import config_root
from tests.rig.commands import Program, put, run, tree
from tests.rig.sources import Source

WITNESS = """
import json, os
import sarracenia
from sarracenia.flowcb import FlowCB

KEYS = "baseUrl relPath size new_dir new_file new_baseUrl new_relPath subtopic mark secret".split()
KEYS += "old_subtopic onfly_checksum".split()


class Witness(FlowCB):
    def __init__(self, options):
        super().__init__(options)
        for name, kind in dict(diary="str", wait="duration", most="size", tags="list", loud="flag").items():
            self.o.add_option(name, kind, {"tags": None, "loud": False}.get(name, "1"))
        self.failed = False

    def note(self, what, facts):
        with open(self.o.diary, "a") as diary:
            diary.write(json.dumps([what, facts]) + "\\n")

    def on_start(self):
        names = "wait most tags loud component download post_baseUrl post_baseDir batch identity_method".split()
        names += ["topicPrefix"]
        self.note("options", {name: getattr(self.o, name) for name in names})

    def see(self, stage, m):
        self.note(f"{stage} {os.path.basename(m['relPath'])}", {key: m.get(key) for key in KEYS})

    def after_accept(self, worklist):
        incoming, worklist.incoming = worklist.incoming, []
        for m in incoming:
            self.see("accept", m)
            if "unwanted" in m["relPath"]:
                worklist.rejected.append(m)
                continue
            m["new_file"] = m["new_file"].upper()
            m["mark"], m["secret"] = "sent", "kept"
            m["_deleteOnPost"] |= {"secret"}
            worklist.incoming.append(m)

    def after_work(self, worklist):
        for m in list(worklist.ok):
            self.see("work", m)
            path = os.path.join(m["new_dir"], m["new_file"])
            if "QUIET" in path:
                worklist.ok.remove(m)
            if "TWIN" in path:
                with open(path + ".note", "w") as note:
                    note.write("a note")
                worklist.ok.append(sarracenia.Message.fromFileData(note.name, self.o, sarracenia.stat(note.name)))

    def after_post(self, worklist):
        for m in worklist.ok:
            if not m["relPath"].endswith(".note"):
                self.see("post", m)
"""


def test_a_callback_sees_and_does_the_same_as_under_sr3(pump, source_server, tmp_path, monkeypatch):
    pump.sources = {"http": pump.sources["http"]}
    pump.put_everywhere(["a.txt", "deep/b.txt", "unwanted.txt", "quiet.txt", "twin.txt"])
    put(tmp_path, "modules/witness.py", WITNESS.encode())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"), prepend=":")
    put(config_root().with_name("sr3"), "credentials.conf", (config_root() / "credentials.conf").read_bytes())
    shelves = {who: Source("http", source_server("http")) for who in ("sr3", "ours")}
    exchanges = {who: pump.new_exchange() for who in shelves}
    taps = {who: pump.tap(exchange) for who, exchange in exchanges.items()}

    def lines(who):
        return f"""
            callback witness
            diary {tmp_path / who}
            wait 1h30m
            most 2kb
            tags one two
            tags three
            batch 7
            set witness.loud on
            accelThreshold 0
            post_broker {pump.poster.url}
            post_exchange {exchanges[who]}
            post_baseUrl http://127.0.0.1/shelf/
            post_baseDir {shelves[who].root}
            mirror True
            directory {shelves[who].root}
            accept .*
        """

    ours = pump.ours("sarra", "relay", "dialect sr3", "topicPrefix v03", lines("ours"))
    peer = pump.theirs("sr3", "sarra", "v03", lines("sr3"))
    pump.our_pollers("dialect sr3", "post_topicPrefix v03", "sum z,s")[0].run("once")
    ours.run("once")

    def diary(who):
        text = (tmp_path / who).read_text().replace(str(shelves[who].root), "SHELF")
        return dict(map(json.loads, text.splitlines()))

    def announced(who):
        files = map(wire.decode, taps[who].messages)
        return {f.url: (f.topic, f.size, f.checksum, f.headers.get("mark"), f.headers.get("secret")) for f in files}

    peer.wait(lambda: len(taps["sr3"].messages) == 4 and sum(key.startswith("post") for key in diary("sr3")) == 3)
    taps["ours"].drain()
    assert len(diary("ours")) == 1 + 5 + 4 + 3
    assert diary("ours") == diary("sr3")
    assert tree(shelves["ours"].root) == tree(shelves["sr3"].root)
    assert announced("ours") == announced("sr3")


FINDER = """
import sarracenia
from sarracenia.filemetadata import FmdStat


class Finder(sarracenia.flowcb.FlowCB):
    def poll(self):
        facts = FmdStat()
        facts.st_size, facts.st_mtime, facts.st_mode = 5, sarracenia.nowflt() // 60 * 60 - 600, 0o100644
        found = [sarracenia.Message.fromFileInfo(name, self.o, facts) for name in ("a.txt", "/x/y/b.txt", "c.tmp")]
        found[1]["retrievePath"] = "get?id=7"
        return found

    def after_accept(self, worklist):
        for m in worklist.incoming:
            m["seen"] = f"{m['new_file']} of {self.o.component} at {self.o.pollUrl}"
"""


def test_a_callback_that_polls_announces_the_same_as_under_sr3(pump, tmp_path, monkeypatch):
    put(tmp_path, "finder.py", FINDER.encode())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    exchanges = {who: pump.new_exchange() for who in ("sr3", "ours")}
    taps = {who: pump.tap(exchange) for who, exchange in exchanges.items()}
    lines = (
        f"post_broker {pump.poster.url}",
        f"pollUrl {pump.sources['http'].url}/api/",
        "callback finder",
        "reject .*tmp",
    )
    peer = pump.peer("sr3", "poll", "p", *lines, "scheduled_interval 60", f"post_exchange {exchanges['sr3']}")
    Program("poll", "p", "dialect sr3", *lines, f"post_exchange {exchanges['ours']}").run("once")
    peer.wait(lambda: len(taps["sr3"].messages) == 2)
    taps["ours"].drain()

    def announced(who):
        keys = "baseUrl", "relPath", "retrievePath", "size", "identity", "mode", "seen"
        return [(each.topic, *map(json.loads(each.body).get, keys)) for each in taps[who].messages]

    assert announced("ours") == announced("sr3")


@pytest.mark.parametrize("download", ["off", "on"])
def test_a_scheduled_flow_does_the_same_as_under_sr3(pump, tmp_path, download):
    web, exchanges = pump.sources["http"], {who: pump.new_exchange() for who in ("sr3", "ours")}
    taps = {who: pump.tap(exchange) for who, exchange in exchanges.items()}
    put(web.root, "deep/a.txt")

    def lines(who):
        placing = f"directory {tmp_path / who}\npost_baseDir {tmp_path / who}" if download == "on" else ""
        return f"""
            callback scheduled
            callback post.message
            scheduled_interval 1h
            post_broker {pump.poster.url}
            post_exchange {exchanges[who]}
            post_baseUrl {web.url}/
            path {web.path}/deep/a.txt
            accelThreshold 0
            download {download}
            {placing}
        """

    peer = pump.peer("sr3", "flow", "f", lines("sr3"))
    put(config_root().with_name("sr3"), "flow/f.conf", lines("ours").encode())
    run("sr", "once", "flow/f")
    peer.wait(lambda: taps["sr3"].messages)
    taps["ours"].drain()

    def announced(who):
        return [
            (each.topic, *map(json.loads(each.body).get, ("baseUrl", "relPath", "source")))
            for each in taps[who].messages
        ]

    assert announced("ours") == announced("sr3")
    assert tree(tmp_path / "ours") == tree(tmp_path / "sr3")


PICKER = """
from sarracenia.flowcb.poll import Poll


class Picker(Poll):
    def poll_directory(self, pdir):
        return [] if pdir.endswith("old") else super().poll_directory(pdir)

    def lsdir(self):
        ok, files, directories = super().lsdir()
        return ok, {name: files[name] for name in sorted(files)[-1:]}, directories
"""


def test_a_subclass_of_poll_that_picks_from_each_directory_announces_the_same_as_under_sr3(pump, tmp_path, monkeypatch):
    put(tmp_path, "picker.py", PICKER.encode())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    source, exchanges = pump.sources["sftp"], {who: pump.new_exchange() for who in ("sr3", "ours")}
    taps = {who: pump.tap(exchange) for who, exchange in exchanges.items()}
    for name in ("a", "b", "new/c", "new/d", "old/e"):
        put(source.root, name)
    lines = f"post_broker {pump.poster.url}", f"pollUrl {source.url}/", f"path {source.path}", "callback picker"
    peer = pump.peer(
        "sr3",
        "poll",
        "p",
        *lines,
        "fileEvents create,modify",
        "scheduled_interval 60",
        f"post_exchange {exchanges['sr3']}",
    )
    Program("poll", "p", "dialect sr3", *lines, f"post_exchange {exchanges['ours']}").run("once")
    peer.wait(lambda: len(taps["sr3"].messages) == 2)
    taps["ours"].drain()

    def announced(who):
        keys = "baseUrl", "relPath", "size", "identity"
        return [(each.topic, *map(json.loads(each.body).get, keys)) for each in taps[who].messages]

    assert announced("ours") == announced("sr3")
