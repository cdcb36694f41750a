"""One customer: what reaches it, and what never does."""

import hashlib
import os
import random
import stat

import pytest

from sr_poll import wire
from sr_poll.remote.temporary_names import temporary_name
from sr_poll.system.places import config_root
from tests.hooks.test_callbacks import install
from tests.rig.commands import Program, put, tree


def reasons(sender):
    return sorted(job["error"] for job in sender.json("jobs") if job["status"] != "done")


def passes_through(centre, far):
    sender = centre.sender("done_file ${name}.done", to=far)
    for name in ("a b.txt", "deep/er/météo", "old", "gone"):
        centre.make(name, name.encode())
    sender.run("once")
    centre.rename("old", "deep/new")
    centre.remove("gone")
    centre.make("a b.txt", b"rewritten")
    (centre.data / "latest").symlink_to("a b.txt")
    centre.announce("latest", operation="link", other_path="a b.txt")
    sender.run("once")
    wanted = tree(centre.data)
    found = far.contents()
    found.pop("latest.done", None)  # where there are no links, it is a file like any other
    assert found == wanted | {f"{name}.done": b"" for name in wanted if name != "latest"}
    assert f"sent to {far.url}{far.path}/deep/er/météo" in sender.run("why", "météo").stdout


@pytest.mark.parametrize("source", ["sftp", "ftps", "mlsd", "file"], indirect=True)
def test_files_markers_renames_removals_and_links(centre, source):
    passes_through(centre, source)


@pytest.mark.parametrize("source", ["mlsd"], indirect=True)
def test_the_copy_that_stands_for_a_link_follows_its_file(centre, source):
    sender = centre.sender("reject .*/unwanted$", "accept .*", to=source)

    def link(name, to):
        (centre.data / name).unlink(missing_ok=True)
        (centre.data / name).symlink_to(to)
        centre.announce(name, operation="link", other_path=to)

    def sent():
        sender.run("once")
        return source.contents()

    link("latest", "a"), link("alias", "latest"), link("loop", "loop")
    assert sent() == {}
    for data in (b"first", b"second"):
        centre.make("a", data)
        assert sent() == dict.fromkeys(["a", "alias", "latest"], data)
    centre.make("unwanted", b"third"), link("latest", "unwanted")
    assert sent() == {"a": b"second", "alias": b"third", "latest": b"third"}
    centre.remove("alias"), centre.make("unwanted", b"fourth")
    assert sent() == {"a": b"second", "latest": b"fourth"}
    assert reasons(sender) == []


@pytest.mark.parametrize("s3", ["s3"], indirect=True)
def test_the_same_to_a_bucket(centre, s3):
    passes_through(centre, s3)


def test_names_modes_and_times(centre):
    rules = (
        "chmod 640",
        "strip 1",
        "directory radar",
        r"accept .*\.gif",
        "mirror off",
        "directory /",
        "accept .*b DESTFN=c",
    )
    sender = centre.sender(*rules)
    made = centre.make("x/y/a.gif")
    centre.make("x/y/b")
    centre.make("unwanted")
    sender.run("once")
    assert sorted(tree(centre.out)) == ["c", "radar/y/a.gif"]
    facts = (centre.out / "radar/y/a.gif").stat()
    assert (stat.S_IMODE(facts.st_mode), int(facts.st_mtime)) == (0o640, int(made.stat().st_mtime))


@pytest.mark.parametrize("source", ["mlsd"], indirect=True)
def test_a_relative_directory_starts_at_the_login_directory(centre, source):
    tap = centre.broker.tap(exchange="onward")
    posting = f"post_broker {centre.broker.url}", "post_exchange onward"
    sender = centre.sender(f"directory {source.path[1:]}/in", *posting, to=source)
    centre.make("a")
    sender.run("once")
    assert source.contents() == {"in/a": b"data"}
    assert [wire.decode(each).url for each in tap.drain()] == [f"{source.url}{source.path}/in/a"]


def test_nothing_leaves_from_outside_base_dir(centre, tmp_path):
    sender, secret = centre.sender(), put(tmp_path, "private/secret", b"secret")
    (centre.data / "file").symlink_to(secret)
    (centre.data / "folder").symlink_to(secret.parent)
    os.mkfifo(centre.data / "pipe")
    for path in ("../private/secret", "file", "folder/secret", "pipe"):
        centre.announce(path)
    centre.announce(str(secret), base_url="file:")
    centre.announce("secret", base_url=f"file:{centre.data}/../private")
    centre.announce(str(secret))
    centre.announce("file", operation="link", other_path="harmless")
    centre.announce("file", operation="hardlink", other_path="harmless")
    centre.announce("folder/secret", operation="rename", other_path="harmless")
    centre.make("inside")
    (centre.data / "alias").symlink_to("inside")
    centre.announce("alias")
    centre.announce(f"{centre.data}/inside", base_url="file:", rename="whole")
    sender.run("once", expect=1)
    assert tree(centre.out) == dict.fromkeys(("inside", "alias", "whole"), b"data")
    assert len(reasons(sender)) == 10


def test_a_file_that_is_not_the_announced_one_nor_newer_is_kept_back(centre):
    sender = centre.sender()
    for name, digest, data, age in (
        ("corrupt", True, b"DATA", 3600),
        ("cut", False, b"da", 3600),
        ("stale", False, b"DATA", 7200),
    ):
        announced = centre.make(name, digest=digest).stat().st_mtime
        os.utime(put(centre.data, name, data), (announced + 3600 - age,) * 2)
    sender.run("once", expect=1)
    assert tree(centre.out) == {}
    assert [reason.count("not the announced one, nor newer") for reason in reasons(sender)] == [1, 1, 1]
    centre.make("corrupt", b"mended", age=0)
    sender.run("once", expect=1)
    assert (tree(centre.out), len(reasons(sender))) == ({"corrupt": b"mended"}, 2)


def test_a_newer_version_goes_once_and_is_announced_as_it_is(centre):
    tap = centre.broker.tap(exchange="onward")
    posting = f"post_broker {centre.broker.url}", "post_exchange onward", "post_base_url http://far.invalid/"
    sender = centre.sender("settle 0", *posting, f"post_base_dir {centre.out}")
    for age in (300, 200, 100):
        centre.make("latest", b"%d" % age, age)
    sender.run("once")
    assert tree(centre.out) == {"latest": b"100"}
    (file,) = map(wire.decode, tap.drain())
    assert (file.url, file.checksum.value) == ("http://far.invalid/latest", hashlib.sha512(b"100").hexdigest())


def test_a_rename_is_announced_as_what_it_took(centre):
    tap = centre.broker.tap(exchange="onward")
    posting = f"post_broker {centre.broker.url}", "post_exchange onward", "post_format v03"
    sender = centre.sender(*posting, f"post_base_dir {centre.out}")
    centre.make("a")
    sender.run("once")
    centre.rename("a", "b")
    sender.run("once")
    put(centre.data, "b", b"unannounced")
    centre.rename("b", "c")
    sender.run("once")
    told = [(file.operation, file.path, file.other_path) for file in map(wire.decode, tap.drain())]
    told = [tuple(word and word.lstrip("/") for word in each) for each in told]
    assert told == [("file", "a", None), ("rename", "b", "a"), ("file", "c", None), ("remove", "b", None)]
    assert tree(centre.out) == {"c": b"unannounced"}


def test_a_newer_version_must_hold_still_first(centre):
    sender = centre.sender("settle 1h")
    centre.make("growing")
    put(centre.data, "growing", b"half of the next", age=None)
    sender.run("once")
    assert tree(centre.out) == {}
    assert [job["status"] for job in sender.json("jobs")] == ["pending"]


def test_what_was_renamed_or_removed_before_its_turn_ends_up_as_it_is_here(centre):
    sender = centre.sender()
    centre.make("a", b"first")
    sender.run("once")
    centre.make("a", b"second", age=60)
    centre.make("brief")
    centre.rename("a", "b")
    centre.rename("b", "c")
    centre.remove("brief")
    sender.run("start")
    sender.wait(lambda: (tree(centre.out), reasons(sender)) == ({"c": b"second"}, []))


@pytest.mark.parametrize("seed", [1, 2])
def test_the_customer_ends_up_with_what_is_here_whatever_happened_meanwhile(centre, seed):
    sender, chance = centre.sender("done_file ${name}.done", "settle 0"), random.Random(seed)
    for turn in range(1, 121):
        name, other = (f"f{chance.randrange(12)}" for _ in range(2))
        if not (centre.data / name).exists() or chance.random() < 0.5:
            centre.make(name, chance.randbytes(turn), age=1000 - turn)
        elif other != name and chance.random() < 0.6:
            centre.rename(name, other)
        else:
            centre.remove(name)
        if turn % 40 == 0:
            sender.run("once", expect=None)
    for _ in range(3):  # a retry may be outdated only by another retry
        sender.run("once", expect=None)
    wanted = tree(centre.data)
    assert (tree(centre.out), reasons(sender)) == (wanted | {f"{name}.done": b"" for name in wanted}, [])


def test_directories_and_a_rename_that_needs_no_upload(centre):
    sender = centre.sender()
    centre.make("full/a")
    for name in ("empty", "brief"):
        centre.announce(name, operation="directory")
    sender.run("once")
    inode = (centre.out / "full/a").stat().st_ino
    centre.rename("full/a", "full/b")
    centre.announce("brief", operation="remove")
    centre.announce("full", operation="remove_directory")
    sender.run("once")
    centre.rename("full", "moved")
    sender.run("once")
    assert sorted(os.listdir(centre.out)) == ["empty", "moved"]
    assert (centre.out / "moved/b").stat().st_ino == inode


def test_a_removal_follows_events_and_spares_anothers_file(centre):
    sender, keeper = centre.sender("mirror off"), centre.sender("events create,modify", "directory all", name="all")
    for name in ("x/same", "y/same", "own"):
        centre.make(name, name.encode())
    for each in (sender, keeper):
        each.run("once")
    centre.remove("x/same")
    centre.remove("own")
    for each in (sender, keeper):
        each.run("once")
    assert sorted(tree(centre.out)) == ["all/own", "all/x/same", "all/y/same", "same"]


def test_inline_content_needs_no_local_file(centre):
    sender = centre.sender()
    centre.announce("bulletin", content=b"SACN31", size=6)
    sender.run("once")
    assert tree(centre.out) == {"bulletin": b"SACN31"}


V2_PLUGIN = """
import os, shutil
class Mine:
    def __init__(self, parent): pass
    def registered_as(self): return ["{scheme}"]
    def {hook}(self, parent):
        msg = parent.msg
        assert msg.baseurl == "file:" and os.path.samefile(os.path.basename(msg.relpath), msg.relpath)
        if "declined" in msg.relpath: return None
        if "failed" in msg.relpath: return False
        os.makedirs(msg.new_dir, exist_ok=True)
        with open(msg.new_dir + "/" + msg.new_file, "wb") as file:
            file.write(open(msg.relpath, "rb").read().upper())
        return True
self.plugin = "Mine"
"""


@pytest.mark.parametrize("hook", ["do_send", "do_put"])
def test_v2_plugins(centre, tmp_path, hook):
    put(config_root(), "plugins/mine.py", V2_PLUGIN.format(scheme="file", hook=hook).encode())
    sender = centre.sender("plugin mine")
    for name in ("d/taken", "declined", "failed"):
        centre.make(name)
    (centre.data / "outside").symlink_to(put(tmp_path, "secret"))
    centre.announce("outside", content=b"inline") if hook == "do_send" else centre.announce("outside")
    sender.run("once", expect=1)
    assert tree(centre.out) == {"d/taken": b"DATA", "declined": b"data"}
    assert ["leads out" in reason for reason in reasons(sender)] == [True, False]


def test_an_sr3_callback_sends_by_a_protocol_of_its_own(centre):
    code = f"""
from sarracenia.flowcb import FlowCB
class Mine(FlowCB):
    def send(self, m):
        data = open(self.o.baseDir + "/" + m["relPath"]).read()
        print(self.o.sendTo, m["new_dir"], m["new_file"], data, file=open("{centre.out}", "a"))
        return True
"""
    put(config_root(), "plugins/mine.py", code.encode())
    reading = (
        f"broker {centre.broker.url}",
        f"exchange {centre.broker.exchange}",
        f"baseDir {centre.data}",
        "topicPrefix v02",
    )
    sender = Program(
        "sender", "am", "dialect sr3", *reading, "sendTo am://far.invalid", "callback mine", "directory /in"
    )
    sender.run("setup")
    centre.make("x/a")
    sender.run("once")
    assert centre.out.read_text() == "am://far.invalid /in/x a data\n"


@pytest.mark.parametrize("source", ["sftp", "mlsd"], indirect=True)
def test_sr3_callbacks_choose_and_name_what_a_server_gets_and_hear_of_it(centre, source, tmp_path):
    body = f"""
        def after_accept(self, w):
            w.rejected += [m for m in w.incoming if m['new_file'] == 'draft']
            w.incoming = [m for m in w.incoming if m['new_file'] != 'draft']
            for m in w.incoming:
                m['new_dir'], m['new_file'] = m['new_dir'] + '/today', m['new_file'].upper()
        def after_work(self, w):
            with open('{tmp_path}/sent', 'a') as file:
                file.writelines(m['new_dir'] + '/' + m['new_file'] for m in w.ok)
    """
    sender = centre.sender(install("x", body), to=source)
    centre.make("d/final"), centre.make("d/draft")
    sender.run("once")
    assert source.contents() == {"d/today/FINAL": b"data"}
    assert (tmp_path / "sent").read_text() == f"{source.path}/d/today/FINAL"


@pytest.mark.parametrize("was_sent", [True, False])
def test_a_directory_takes_the_place_of_a_file(centre, was_sent):
    sender = centre.sender()
    centre.make("a")
    if was_sent:
        sender.run("once")
    centre.remove("a")
    centre.make("a/b")
    os.utime(centre.data / "a")  # well after the removal was announced
    for _ in range(2):
        sender.run("once", expect=None)
    assert (tree(centre.out), reasons(sender)) == ({"a/b": b"data"}, [])


@pytest.mark.parametrize("fate", ["removed", "too old"])
def test_what_a_kill_left_of_a_file_goes_though_that_is_never_sent(centre, fate):
    put(config_root(), "plugins/die.py", b"import os\ndef on_message(parent):\n    os._exit(9)\n")
    sender = centre.sender()
    centre.make("a", age=7200)
    sender.run("once", "--on_message", "die", expect=None)
    put(centre.out, os.path.basename(temporary_name("file:", f"{centre.out}/a", ".tmp", 0)), b"da")
    if fate == "removed":
        centre.remove("a")
    sender.run("once", *(["--file_age_max", "1h"] if fate == "too old" else []), expect=None)
    assert os.listdir(centre.out) == []


def test_a_file_that_has_grown_too_old_is_renamed_but_not_uploaded(centre):
    sender = centre.sender()
    centre.make("had", age=7200)
    centre.make("stale", age=7200)
    sender.run("once")
    put(centre.data, "stale", b"another version", 7000)
    for old in ("had", "stale"):
        new = (centre.data / old).rename(centre.data / f"{old}.new")
        centre.announce(new.name, operation="rename", other_path=old, mtime=new.stat().st_mtime)
    sender.run("once", "--file_age_max", "1h")
    assert tree(centre.out) == {"had.new": b"data"}
    assert "dropped, as it is older" in sender.run("why", "stale.new").stdout
