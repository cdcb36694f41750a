"""Worklists of many messages, messages that callbacks make, and what callbacks may ask of the program."""

import base64
import hashlib
import json

import pytest

from sr_poll import wire
from sr_poll.config.dialects import SR3
from sr_poll.errors import PluginError, Postponed, Vetoed
from sr_poll.hooks import HookFile
from tests.hooks.test_callbacks import FAILS_ONCE, install, on_each, site  # noqa: F401
from tests.rig.commands import Program, poller, put, run, subscriber, tree
from tests.rig.plugins import FILE, entry, load_hooks, screen

COPY = "import copy"


def offered(folder, lines, names, moment="on_message", retries=""):
    files = [HookFile(FILE._replace(path=name), f"/d/{name}", name in retries) for name in names]
    load_hooks(folder, lines, "subscribe").filter(moment, files)
    return files


def test_a_worklist_holds_a_batch_and_a_retry_is_alone(tmp_path):
    line = install("x", on_each("m['with'] = ''.join(each['relPath'] for each in w.incoming)"))
    files = offered(tmp_path, f"{line}\nbatch 3", "abcdefg", retries="ef")
    assert [file.announcement.headers["with"] for file in files] == ["abc"] * 3 + list("defg")


def test_each_message_of_a_batch_has_its_own_end(tmp_path):
    body = """
        def after_accept(self, w):
            a, b, c, d, e, f = w.incoming
            w.incoming, w.rejected, w.failed, self.held = [copy.deepcopy(f) | {'new_file': 'F'}, a], [b, f], [c], d
    """
    files = offered(tmp_path, install("x", body, head=COPY), "abcdef")
    assert [type(file.refusal) for file in files] == [type(None), Vetoed, PluginError, Postponed, Vetoed, type(None)]
    assert (files[-1].target, [file.added for file in files]) == ("/d/F", [[]] * 6)


KEEPS = """
    kept = []
    def after_accept(self, w):
        self.kept = self.kept + w.incoming
        w.incoming = []
        if len(self.kept) == 5:
            a, b, c, d, e = self.kept
            a['new_file'] = ''.join(m['relPath'] for m in self.kept)
            w.incoming, w.rejected, w.failed, self.kept = [a, e], [b], [c], []
"""


def test_a_message_that_is_kept_is_shown_once_and_ends_as_it_is_let_go(tmp_path):
    hooks = load_hooks(tmp_path, f"{install('x', KEEPS)}\nbatch 1", "subscribe")

    def ends(names):
        files = [HookFile(FILE._replace(path=name), f"/d/{name}") for name in names]
        hooks.filter("on_message", files)
        return [type(file.refusal) if file.refusal else file.target for file in files]

    assert [ends("abcd"), ends("abcd"), ends("e")] == [[Postponed] * 4] * 2 + [["/d/e"]]
    assert ends("abcd") == ["/d/abcde", Vetoed, PluginError, Vetoed]


def test_what_a_callback_loses_by_raising_is_shown_to_it_anew(tmp_path):
    body = """
        calls = 0
        def after_accept(self, w):
            self.calls += 1
            self.kept = [w.incoming.pop()] if self.calls == 1 else []
            assert self.calls != 2
    """
    hooks = load_hooks(tmp_path, install("x", body), "subscribe")
    files = [HookFile(FILE, "/d/f") for _ in range(3)]
    for file in files:
        hooks.filter("on_message", [file])
    assert [type(file.refusal) for file in files] == [Postponed, Postponed, type(None)]


def test_what_is_added_while_all_else_is_kept_goes_on(tmp_path):
    body = on_each("self.kept, w.incoming = m, [sarracenia.Message.fromFileInfo('b', self.o) | {'baseUrl': 'file:'}]")
    (file,) = offered(tmp_path, install("x", body), "a")
    assert (type(file.refusal), len(file.added)) == (Postponed, 1)


def test_what_one_callback_adds_unasked_another_may_keep_for_later(tmp_path):
    adds = """
        names = ['a']
        def after_accept(self, w):
            w.incoming = [sarracenia.Message.fromFileInfo(n, self.o) | {'baseUrl': 'file:'} for n in self.names]
            self.names = []
    """
    keeps = "kept = []\ndef after_accept(self, w): w.incoming, self.kept = self.kept, w.incoming"
    hooks, added = load_hooks(tmp_path, f"{install('x', adds)}\n{install('y', keeps)}", "subscribe"), []
    for _ in range(3):
        hooks.notify("idle", after_accept=added.append, after_work=list)
    assert [[file.announcement.path for file in files] for files in added] == [[], ["a"], []]


def test_calls_with_no_message_let_a_callback_act_on_time_alone(site, local, tmp_path):  # noqa: F811
    body = f"""
        wanted, stored = ['a'], []
        def after_accept(self, w):
            if self.wanted and not w.incoming:
                m = sarracenia.Message.fromFileInfo('{tmp_path}/in/' + self.wanted.pop(), self.o)
                w.incoming.append(m | {{'baseUrl': '{site.url}{site.path}/', 'relPath': 'a'}})
        def after_work(self, w):
            if self.stored and not w.ok:
                w.ok, self.stored = [sarracenia.Message.fromStream('{tmp_path}/in/list', self.o, b'a')], []
            else:
                self.stored += w.ok
    """
    put(site.root, "a")
    onward = local.tap(exchange="xonward")
    posting = "post_exchange xonward", "post_base_url http://127.0.0.1/", f"post_base_dir {tmp_path}/in"
    fetch = subscriber(site, local, tmp_path / "in", install("x", body), *posting, kind="sarra")
    with fetch.foreground():
        assert sorted(wire.decode(each).url.rpartition("/")[2] for each in onward.wait(2)) == ["a", "list"]
    assert tree(tmp_path / "in") == {"a": b"data", "list": b"a"}


def test_after_work_of_a_subscriber_sees_the_local_path(tmp_path):
    (file,) = offered(tmp_path, install("x", on_each("m['seen'] = m['relPath']", "after_work")), "a", "after_work")
    assert file.announcement.headers == {"seen": "d/a"}


@pytest.mark.parametrize("fault", ["1 / 0", "m.pop('relPath')", "w.incoming.append({})"])
def test_a_bad_message_fails_alone_and_the_others_are_changed_once(tmp_path, fault):
    first = install("first", on_each("m['new_file'] += '1'"))
    second = install("second", on_each(f"m['new_file'] += '2'; m['relPath'] == 'b' and {fault}"))
    files = offered(tmp_path, f"{first}\n{second}", "abc")
    assert [type(file.refusal) if file.refusal else file.target for file in files] == ["/d/a12", PluginError, "/d/c12"]


def test_what_is_made_of_a_batch_goes_on_with_a_file_that_does(tmp_path):
    body = """
        def after_work(self, w):
            w.failed, w.ok = w.ok[:1], [sarracenia.Message.fromFileInfo('/d/all', self.o) | {'baseUrl': 'file:'}]
    """
    later = install("y", on_each("m['seen'] = 1", "after_work"))
    a, b = offered(tmp_path, f"{install('x', body)}\n{later}", "ab", "after_work")
    assert (type(a.refusal), a.added, type(b.refusal)) == (PluginError, [], Vetoed)
    assert [(each.announcement.path, each.announcement.headers) for each in b.added] == [("d/all", {"seen": 1})]


def test_the_programs_give_whole_batches(site, local, tmp_path):  # noqa: F811
    def counting(method, which):
        return on_each(f"m[self.o.component + ' {method}'] = len(w.{which})", method)

    for name in range(60):
        put(site.root, str(name))
    line = install("x", counting("after_accept", "incoming") + counting("after_work", "ok"))
    onward = local.tap(exchange="xonward")
    relay = "notify_only", "post_exchange xonward", "post_format v03", line
    fetch = subscriber(site, local, tmp_path, *relay, kind="sarra")
    poller(site, local, line, "post_format v03", "post_topic_prefix v02.post").run("once")
    fetch.run("once")
    bodies = [json.loads(message.body) for message in onward.drain()]
    assert len(bodies) == 60
    for key in ("poll after_accept", "poll after_work", "sarra after_accept", "sarra after_work"):
        assert 1 < max(body[key] for body in bodies) <= 25


ADDS = "m['relPath'].endswith('a') and w.incoming.append(copy.deepcopy(m) | {changes})"


@pytest.mark.parametrize(
    ("method", "changes", "stored"),
    [
        ("after_accept", "{'relPath': m['relPath'][:-1] + 'b', 'new_file': 'beside'}", "beside"),
        ("after_gather", "{'relPath': m['relPath'][:-1] + 'b'}", "b"),
    ],
)
def test_an_added_message_is_downloaded_even_if_late_and_only_once(site, local, tmp_path, method, changes, stored):  # noqa: F811
    put(site.root, "a")
    once = FAILS_ONCE.format(mark=tmp_path / "mark", how="w.failed.append(m)")
    fails = on_each(f"m['new_file'] == 'a' and ({once})", "after_work")
    line = install("x", on_each(ADDS.format(changes=changes), method) + fails, head=COPY)
    fetch = subscriber(site, local, tmp_path / "in", line)
    poller(site, local).run("once")
    fetch.run("once", expect=1)
    assert len(fetch.json("jobs")) == 2
    put(site.root, "b", b"more")
    assert fetch.run("once").stderr.count(f"/in/{stored}\n") == 1
    assert tree(tmp_path / "in") == {"a": b"data", stored: b"more"}


def test_copies_for_other_places_are_no_repeats_and_none_supersedes_another(site, local, tmp_path):  # noqa: F811
    put(site.root, "a")
    once = FAILS_ONCE.format(mark=tmp_path / "mark", how="w.failed.append(m)")
    body = on_each("w.incoming += [copy.deepcopy(m) | {'new_file': name} for name in 'bc']")
    body += on_each(f"m['new_file'] == 'b' and (({once}), w.failed and os.remove('{tmp_path}/in/b'))", "after_work")
    fetch = subscriber(site, local, tmp_path / "in", install("x", body, head=COPY), "nodupe_ttl 1h", "batch 1")
    poller(site, local).run("once")
    fetch.run("once", expect=1)
    fetch.run("once")
    assert tree(tmp_path / "in") == dict.fromkeys("abc", b"data")


def test_after_work_is_told_the_checksum_even_if_none_was_announced(site, local, tmp_path):  # noqa: F811
    put(site.root, "a")
    writing = "m.new_pathWrite(self.o, ' '.join([m['onfly_checksum']['value'], m['data_checksum']]).encode())"
    fetch = subscriber(site, local, tmp_path / "in", install("x", on_each(writing, "after_work")))
    poller(site, local).run("once")
    fetch.run("once")
    assert tree(tmp_path / "in")["a"].split() == [base64.b64encode(hashlib.sha512(b"data").digest())] * 2


def test_a_poll_announces_what_after_accept_adds(site):  # noqa: F811
    put(site.root, "a")
    feed = poller(
        site, None, install("x", on_each("w.incoming.append(copy.deepcopy(m) | {'new_file': 'b'})"), head=COPY)
    )
    printed = [feed.run("once").stdout.split() for _ in range(2)]
    assert printed == [[f"{site.url}{site.path}/{name}" for name in "ab"], []]


def test_a_subscriber_gathers_beside_its_queue_and_by_its_rules(site, local, tmp_path):  # noqa: F811
    body = f"""
        names = ['b', 'c.tmp']
        def gather(self, most):
            names, self.names = self.names, []
            found = (sarracenia.Message.fromFileInfo('{site.path}/' + name, self.o) for name in names)
            return True, [each | {{'baseUrl': '{site.url}/'}} for each in found]
    """
    for name in ("a", "b", "c.tmp"):
        put(site.root, name)
    fetch = subscriber(site, local, tmp_path / "in", install("x", body), "reject .*tmp", "accept .*")
    poller(site, local, "accept .*/a$").run("once")
    with fetch.foreground():
        fetch.wait(lambda: sorted(tree(tmp_path / "in")) == ["a", "b"])
        fetch.wait(lambda: "rejected" in fetch.run("why", "c.tmp", expect=None).stdout)


def test_a_gather_that_fails_is_a_trouble(site, local, tmp_path):  # noqa: F811
    fetch = subscriber(site, local, tmp_path / "in", install("x", "def gather(self, most): 1 / 0"))
    assert "ZeroDivisionError" in fetch.run("once", expect=1).stderr


def test_a_scheduled_flow_downloads_at_each_turn(site, tmp_path):  # noqa: F811
    lines = f"callback scheduled\npost_baseUrl {site.url}{site.path}/\npath a\ndownload on\ndirectory {tmp_path}/in\n"
    put(SR3.root, "flow/f.conf", f"{lines}scheduled_interval 1h".encode())
    for data in (b"one", b"two"):
        put(site.root, "a", data)
        run("sr", "once", "flow/f")
        assert tree(tmp_path / "in") == {"a": data}


LISTS = "from sarracenia.flowcb.poll import Poll"


def test_super_poll_gives_all_files_and_what_is_returned_goes_through_the_record(site):  # noqa: F811
    line = install("x", "def poll(self): return [max(super().poll(), key=lambda m: m['mtime'])]", "Poll", LISTS)
    feed = poller(site, None, line)

    def announced(expect=0):
        return [url.rpartition(site.path)[2] for url in feed.run("once", expect=expect).stdout.split()]

    put(site.root, "old", age=900_000), put(site.root, "deep/new", age=800_000)
    assert [announced(), announced()] == [["/deep/new"], []]
    put(site.root, "deep/new", age=700_000)
    feed.add(f"directory {site.path}/absent")
    assert announced(expect=1) == ["/deep/new"]


def test_super_poll_leaves_out_a_file_that_is_being_written(tmp_path):
    body = f"""
        def poll(self): return super().poll()
        def on_line(self, line):
            with open('{tmp_path}/in/growing', 'a') as file: file.write('more')
            return super().on_line(line)
    """
    put(tmp_path, "in/growing", age=10), put(tmp_path, "in/whole", age=None)  # as a slow clock would date it
    lines = "outlet url", "destination file:", f"directory {tmp_path}/in", "settle 0.5"
    printed = Program("poll", "p", *lines, install("x", body, "Poll", LISTS)).run("once").stdout
    assert printed.split() == [f"file:{tmp_path}/in/whole"]


STEPS = {
    "lsdir": """
        def lsdir(self):
            ok, files, directories = super().lsdir()
            return ok, {name: facts for name, facts in files.items() if name != 'b'}, directories
    """,
    "dest": """
        def lsdir(self):
            found = self.dest.ls()
            return True, {n: found[n] for n in found if n in 'acd'}, {n: found[n] for n in found if n in 'xy'}
    """,
    "poll_directory": "def poll_directory(self, at): return [] if at.endswith('y') else super().poll_directory(at)",
    "cd": "def cd(self, at): return not at.endswith('x') and super().cd(at)",
    "poll_file_post": "def poll_file_post(self, facts, at, name): return super().poll_file_post(facts, at, name + '2')",
    "poll": "def poll(self): return self.dest.connect() and self.poll_directory(self.o.path[0] + '/y')",
}


@pytest.mark.parametrize("source", ["http", "sftp"], indirect=True)
@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        ("lsdir", "a x/c y/d"),
        ("dest", "a x/c y/d"),
        ("poll_directory", "a b x/c"),
        ("cd", "a b y/d"),
        ("poll_file_post", "a2 b2 x/c2 y/d2"),
        ("poll", "y/d"),
    ],
)
def test_a_subclass_of_poll_may_replace_each_step_of_a_listing(source, step, wanted):
    for name in ("a", "b", "x/c", "y/d"):
        put(source.root, name, age=900_000)
    feed = poller(source, None, install("x", STEPS[step], "Poll", LISTS))
    assert sorted(url.partition(f"{source.path}/")[2] for url in feed.run("once").stdout.split()) == wanted.split()


def test_a_directory_is_listed_only_if_the_subclass_asks_and_a_failure_is_a_trouble(site):  # noqa: F811
    put(site.root, "a", age=900_000)
    feed = poller(site, None, install("x", STEPS["poll_directory"], "Poll", LISTS))
    feed.add(f"directory {site.path}/absent_y")
    assert [len(feed.run("once").stdout.split()) for _ in range(2)] == [1, 0]
    feed.add(f"directory {site.path}/absent_z")
    assert "absent_z/: 404" in feed.run("once", expect=1).stderr


def test_filedate_gives_the_time_of_a_line(tmp_path):
    line = install("x", "def filedate(self, line): return super().filedate(line) + 3600", "Poll", LISTS)
    listed = entry("a", line="-rw-r--r-- 1 u g 5 Jan 02 2020 a")
    assert screen(load_hooks(tmp_path, line), listed).entries[0].mtime == listed.mtime + 3600


@pytest.mark.parametrize(("answer", "count"), [("True, []", 1), ("[]", 1), ("False, []", 0)])
def test_a_gather_that_finds_nothing_says_whether_the_poll_lists(site, answer, count):  # noqa: F811
    put(site.root, "a", age=900_000)
    feed = poller(site, None, install("x", f"def gather(self, most): return {answer}"))
    assert len(feed.run("once").stdout.split()) == count


def test_poll_may_name_the_version_and_its_own_keys_reach_after_post(site, tmp_path):  # noqa: F811
    body = f"""
        def poll(self):
            m = sarracenia.Message.fromFileInfo('a', self.o)
            m['nodupe_override'] = {{'key': open('{tmp_path}/version').read()}}
            m['_deleteOnPost'].add('nodupe_override')
            return [m]
        def after_post(self, w):
            with open('{tmp_path}/posted', 'a') as file: file.write(w.ok[0]['nodupe_override']['key'])
    """
    feed = poller(site, None, install("x", body))
    for version in (b"1", b"1", b"2"):
        put(tmp_path, "version", version)
        assert "WARNING" not in feed.run("once").stderr
    assert (tmp_path / "posted").read_text() == "12"


def test_get_content_downloads_and_reads_no_local_file_that_a_download_would_not(site, local, tmp_path):  # noqa: F811
    put(site.root, "a", b"name")
    fetch = subscriber(
        site, local, tmp_path / "in", install("x", on_each("m['new_file'] = m.getContent(self.o).decode()"))
    )
    tap = local.tap()
    poller(site, local, install("y", on_each("m['read'] = m.getContent().decode()"))).run("once")
    fetch.run("once")
    assert (list(tree(tmp_path / "in")), wire.decode(tap.drain()[0]).headers["read"]) == (["name"], "name")
    secret = put(tmp_path, "elsewhere/secret", b"secret").parent
    posting = f"broker {local.url}", f"exchange {local.exchange}", "destination file:", f"directory {secret}"
    Program("poll", "local", *posting).run("once")
    assert "only beneath `base_dir`" in fetch.run("once", expect=1).stderr
