"""What sr_watch makes of what happens in its directories."""

import hashlib
import os
import random
import shutil
import threading
import time

import pytest

from sr_poll.operations import control
from sr_poll.post import checksums
from sr_poll.post.checksums import Checksums
from sr_poll.post.versions import LocalRecord
from sr_poll.store.record import Record
from sr_poll.watch.fs_events import FsChange, FsEvent
from tests.rig.commands import put
from tests.rig.processes import wait_until


def fill(root, count, folder="d"):
    return [put(root, f"{folder}/{number}", b"%d" % number) for number in range(count)]


@pytest.mark.parametrize(("line", "method"), [("", "md5"), ("sum s", "sha512"), ("dialect sr3\npos", "sha512")])
def test_a_file_is_announced_once_with_its_facts(watching, root, line, method):
    data = random.Random(1).randbytes(3 * checksums.CHUNK + 5)
    path = put(root, "a b\udce9", data)
    path.chmod(0o640)
    watch = watching(line)
    watch.catch_up()
    (file,) = watch.sent()
    assert (file.url, file.size, file.mode) == ("http://host/a b\udce9", len(data), 0o640)
    assert file.checksum == (method, hashlib.new(method, data).hexdigest())
    assert file.mtime == pytest.approx(path.stat().st_mtime)
    watch.rescan()
    assert watch.news() == []
    watch.stop()
    watch.start()
    assert watch.news() == []


def test_a_rewrite_that_keeps_size_and_time_is_news_and_a_chmod_is_not(watching, root):
    path, watch = put(root, "a", b"one"), watching()
    assert watch.news() == ["file /a"]
    before = path.stat()

    def after_a_tick(change):
        ctime = path.stat().st_ctime_ns
        wait_until(lambda: change() or path.stat().st_ctime_ns != ctime)
        watch.rescan()

    after_a_tick(lambda: path.chmod(0o600))
    assert watch.news() == []
    path.write_bytes(b"two")
    after_a_tick(lambda: os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns)))
    watch.catch_up()
    assert [(file.checksum.value, file.changed) for file in watch.sent()] == [(hashlib.md5(b"two").hexdigest(), True)]


def test_a_file_that_is_collected_and_sent_again_alike_is_news(watching, root, tmp_path):
    path, watch = put(root, "a"), watching()
    assert watch.news() == ["file /a"]
    shutil.copy2(path, tmp_path / "again")
    path.unlink()
    (tmp_path / "again").rename(path)
    assert watch.news() == ["file /a"]


def test_a_moved_in_file_does_not_wait_to_settle_and_an_open_one_waits(watching, root, tmp_path):
    watch = watching("settle 1h")
    watch.catch_up()
    with open(tmp_path / "open", "wb"):
        (tmp_path / "open").rename(root / "open")
        put(root, "written")
        put(tmp_path, "moved").rename(root / "moved")
        watch.step()
        assert [file.path for file in watch.sent()] == ["/moved"]


def test_a_file_waits_for_its_writer_to_close_it(watching, root):
    with open(root / "a", "wb", buffering=0) as file:
        file.write(b"half")
        watch = watching()
        wait_until(lambda: watch.step() and watch.watch._is_up_to_date)
        assert watch.sent() == []
        assert "open for writing" in watch.program.run("why", root / "a").stdout
        file.write(b" and the rest")
    watch.catch_up()
    assert [file.size for file in watch.sent()] == [17]


def test_huge_files_hold_up_no_smaller_one_and_a_change_meanwhile_is_read_again(watching, root, monkeypatch):
    gate, begun, read = threading.Event(), threading.Semaphore(0), Checksums.read

    def slowly(self, path, stamp):
        if stamp.size >= 1 << 24:
            begun.release()
            gate.wait()
        return read(self, path, stamp)

    monkeypatch.setattr(Checksums, "read", slowly)
    for number in range(3):
        os.truncate(put(root, f"huge{number}"), 1 << 24)
    watch, sent = watching(), []
    try:
        watch.step()
        assert begun.acquire(timeout=60)
        put(root, "small")
        put(root, "medium", bytes(1 << 20))
        put(root, "huge0", b"shrunk")
        wait_until(lambda: (watch.step(), sent.extend(watch.sent())) and len(sent) >= 2)
        assert sorted(file.path for file in sent) == ["/medium", "/small"]
    finally:
        gate.set()
    watch.catch_up()
    assert sorted((file.path, file.size) for file in watch.sent()) == [
        ("/huge0", 6),
        ("/huge1", 1 << 24),
        ("/huge2", 1 << 24),
    ]


@pytest.mark.parametrize("how", ["by events", "while stopped", "in an overflow"])
def test_changes_removals_and_renames(watching, root, how, monkeypatch):
    for name in ("same", "changed", "removed", "old", "d/inner"):
        put(root, name, name.encode())
    watch = watching()
    assert len(watch.news()) == 5
    if how == "while stopped":
        watch.stop()
    put(root, "changed", b"anew")
    put(root, "new")
    (root / "removed").unlink()
    (root / "old").rename(root / "renamed")
    (root / "d").rename(root / "e")
    (root / "link").symlink_to(root / "same")
    if how == "while stopped":
        watch.start()
    elif how == "in an overflow":
        watch.watch._events.read()
        watch.watch._watcher._handle(FsEvent(FsChange.OVERFLOW, ""))
    moves = ["rename /e/inner /d/inner", "rename /renamed /old"]
    assert sorted(watch.news()) == sorted(["file /changed", "file /new", "link /link same", "remove /removed", *moves])


def test_a_rename_first_tells_of_the_old_name(watching, root):
    put(root, "a")
    watch = watching()
    watch.catch_up()
    (file,) = watch.sent()
    (root / "a").rename(root / "b")
    watch.catch_up()
    removal, rename = watch.sent()
    assert (removal.operation, removal.path, removal.headers) == ("remove", "/a", {"renamed_to": "/b"})
    assert (rename.operation, rename.other_path, rename.checksum) == ("rename", "/a", file.checksum)


def test_a_replay_repeats_no_rename_and_no_file_that_is_gone(watching, root):
    put(root, "a"), put(root, "gone")
    watch = watching()
    watch.news()
    (root / "a").rename(root / "b")
    assert watch.news() == ["rename /b /a"]
    watch.stop()
    watch.program.add("events create")
    watch.start()
    (root / "gone").unlink()
    assert watch.news() == []
    watch.program.run("replay", "--since", "1h")
    assert watch.news() == ["file /b"]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("create", ["file /d/a", "file /d/b"]),
        ("delete", ["remove /d/a", "remove /d/b", "remove /d/l"]),
        ("link,mkdir", ["directory /d", "link /d/l a"]),
        ("all", ["directory /d", "link /d/l a", "file /d/a", "rename /d/b /d/a",
                 "remove /d/b", "remove /d/l", "remove_directory /d"]),
    ],
)  # fmt: skip
def test_events_says_what_is_announced(watching, root, events, expected):
    put(root, "d/a")
    (root / "d/l").symlink_to("a")
    watch = watching(f"events {events}")
    news = watch.news()
    (root / "d/a").rename(root / "d/b")
    news += watch.news()
    shutil.rmtree(root / "d")
    assert news + watch.news() == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("reject .*tmp$", ".hid a d/b d/e/c"),
        ("accept .*/d/.*\naccept_unmatch off", "d/b d/e/c"),
        ("inflight .tmp", ".hid a d/b d/e/c"),
        ("inflight .", "a a.tmp d/b d/e/c"),
        ("inflight e/", ".hid a a.tmp d/b"),
        ("prune e", ".hid a a.tmp d/b"),
        ("max_depth 1", ".hid a a.tmp d/b"),
        ("recursive off", ".hid a a.tmp"),
        ("file_age_max 1h", "a"),
        ("post_on_start off", ""),
    ],
)
def test_which_files_are_taken(watching, root, lines, expected):
    for name in (".hid", "a.tmp", "d/b", "d/e/c", ".x.srpart-1"):
        put(root, name)
    put(root, "a", age=None)
    wait_until(lambda: time.time() > (root / "a").stat().st_ctime + 0.1)
    assert sorted(watching(lines).news()) == [f"file /{name}" for name in expected.split()]


def test_without_post_on_start_only_the_first_start_passes_files_over(watching, root):
    watch = watching("post_on_start off")
    watch.catch_up()
    watch.stop()
    put(root, "while stopped")
    watch.start()
    assert watch.news() == ["file /while stopped"]


def test_what_is_no_longer_watched_is_not_deleted(watching, root):
    put(root, "d/a")
    watch = watching()
    watch.news()
    watch.stop()
    watch.program.add("prune d")
    shutil.rmtree(root / "d")
    watch.start()
    assert watch.news() == []


def test_an_urgent_file_passes_others_but_not_a_rename(watching, root):
    put(root, "a")
    watch = watching("priority 9", "accept .*urgent", "priority 4")
    watch.catch_up()
    put(root, "1 urgent")
    assert watch.news() == ["file /1 urgent", "file /a"]
    (root / "a").rename(root / "b")
    watch.catch_up()
    put(root, "2 urgent")
    assert watch.news() == ["rename /b /a", "file /2 urgent"]


@pytest.mark.parametrize("how", ["emptied", "emptied while stopped", "unmounted"])
def test_many_removals_are_held_until_they_are_confirmed(watching, root, tmp_path, how):
    fill(root, 30)
    watch = watching("events all")
    watch.news()
    if how == "unmounted":
        root.rename(tmp_path / "away")
        root.mkdir()
    else:
        shutil.rmtree(root / "d")
    if how != "emptied while stopped":
        assert (watch.news(), watch.troubles()) == ([], ["deletions"])
    watch.stop()
    watch.start()
    assert (watch.news(), watch.troubles()) == ([], ["deletions"])
    watch.program.run("deletions", "--confirm")
    news = watch.news()
    assert (sorted(news[:-1]), news[-1]) == (sorted(f"remove /d/{n}" for n in range(30)), "remove_directory /d")
    assert watch.troubles() == []


@pytest.mark.parametrize("leaves_a_directory", [True, False])
def test_a_directory_that_comes_back_costs_no_announcement(watching, root, tmp_path, leaves_a_directory):
    fill(root, 30)
    watch = watching()
    watch.news()
    root.rename(tmp_path / "away")
    if leaves_a_directory:
        root.mkdir()
    assert (watch.news(), watch.troubles()) == ([], ["deletions" if leaves_a_directory else "pass"])
    (tmp_path / "away").rename(root)
    assert (watch.news(), watch.troubles()) == ([], [])


def test_even_a_few_removals_are_held_once_the_disk_is_unmounted(watching, root, tmp_path, monkeypatch):
    mounts = {"/", str(root)}
    monkeypatch.setattr(os.path, "ismount", lambda path: str(path) in mounts)
    fill(root, 2)
    watch = watching()
    watch.news()
    mounts.remove(str(root))
    root.rename(tmp_path / "away")
    root.mkdir()
    assert (watch.news(), watch.troubles()) == ([], ["deletions"])
    watch.program.run("deletions", "--dismiss")
    assert (watch.news(), watch.troubles()) == ([], [])


def test_a_file_that_cannot_be_read_is_a_trouble_until_it_can(watching, root, monkeypatch):
    put(root, "a"), put(root, "b")
    with monkeypatch.context() as patch:  # permissions do not stop root
        patch.setattr(Checksums, "_checksum", lambda *words: os.read(-1, 1) if words[3].endswith("a") else None)
        watch = watching()
        assert (watch.news(), watch.troubles()) == (["file /b"], ["reading"])
    watch.rescan()
    assert (watch.news(), watch.troubles()) == (["file /a"], [])


def test_what_comes_during_a_pause_is_announced_after_it(watching, root):
    watch = watching()
    watch.catch_up()
    control.pause(watch.context.config, None)
    put(root, "a")
    watch.step()
    assert watch.sent() == []
    control.resume(watch.context.config)
    assert watch.news() == ["file /a"]


class Mirror(dict):
    """A subscriber of ours, as far as names and contents go."""

    def apply(self, file):
        if "renamed_to" in file.headers:
            pass
        elif file.operation.startswith("remove"):
            if file.operation == "remove" or not any(name.startswith(f"{file.path}/") for name in self):
                self.pop(file.path, None)
        elif file.operation == "rename" and file.other_path in self:
            self[file.path] = self.pop(file.other_path)
        else:
            self[file.path] = file.checksum.value if file.checksum else file.other_path


def as_on_disk(root):
    return {
        f"/{path.relative_to(root)}": os.readlink(path)
        if path.is_symlink()
        else None
        if path.is_dir()
        else hashlib.md5(path.read_bytes()).hexdigest()
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("seed", range(8))
def test_a_mirror_that_obeys_ends_up_true(watching, root, seed):
    dice, mirror = random.Random(seed), Mirror()
    watch = watching("events all", "priority 7", "accept .*a$", "priority 4")

    def path():
        print(end=f" {(name := '/'.join(dice.choices('abc', k=dice.choice((1, 1, 2, 2, 3)))))}")
        return root / name

    def send():
        for file in watch.sent():
            print(end=f" [{file.operation} {file.path} {file.other_path or ''}]")
            mirror.apply(file)

    acts = {
        "write": (6, lambda: put(root, path(), dice.randbytes(8), age=None)),
        "rename": (12, lambda: path().rename(path())),
        "unlink": (3, lambda: path().unlink()),
        "rmtree": (1, lambda: shutil.rmtree(path())),
        "symlink": (1, lambda: path().symlink_to(f"nowhere{dice.random()}")),
        "restart": (1, lambda: (watch.stop(), watch.start())),
        "step": (8, watch.step),
        "catch up": (2, watch.catch_up),
        "send": (2, send),
    }
    for _ in range(4):
        for name in dice.choices(list(acts), [weight for weight, _ in acts.values()], k=60):
            print(end=name)
            try:
                acts[name][1]()
                print()
            except OSError:
                print(" fails")
        watch.catch_up()
        send()
        assert mirror == as_on_disk(root)


def test_a_file_that_became_a_directory_while_it_was_stopped_is_removed(watching, root):
    put(root, "a")
    watch = watching()
    assert watch.news() == ["file /a"]
    watch.stop()
    (root / "a").unlink()
    put(root, "a/b")
    watch.start()
    assert sorted(watch.news()) == ["file /a/b", "remove /a"]
    watch.rescan()
    assert watch.news() == []


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_renamed_directory_is_not_looked_up_again_for_each_batch(watching, root, monkeypatch, is_announced):
    monkeypatch.setattr("sr_poll.post.watch.BATCH", 2)
    fill(root, 40)
    watch, asked, tags = watching(), [], LocalRecord.tags
    watch.catch_up()
    if is_announced:
        watch.sent()
    monkeypatch.setattr(LocalRecord, "tags", lambda self, directory: asked.append(directory) or tags(self, directory))
    (root / "d").rename(root / "e")
    assert sum(" /e/" in each for each in watch.news()) == 40
    assert asked.count(str(root / "e")) <= 3


def test_a_renamed_directory_is_recorded_many_files_at_a_time(watching, root, monkeypatch):
    fill(root, 40)
    watch, writes, queue = watching(), [], Record.queue
    watch.news()
    monkeypatch.setattr(Record, "queue", lambda *arguments: writes.append(arguments) or queue(*arguments))
    (root / "d").rename(root / "e")
    news = watch.news()
    assert len(news) == 40 and all(each.startswith("rename /e/") for each in news)
    assert len(writes) <= 4


def test_a_name_that_is_given_up_and_taken_again_at_once_ends_with_its_new_file(watching, root):
    put(root, "log", b"new"), put(root, "next", b"newer")
    watch = watching()
    watch.news()
    (root / "log").rename(root / "log.1")
    (root / "next").rename(root / "log")
    assert watch.news() == ["rename /log.1 /log", "rename /log /next"]
    (root / "log").unlink()
    assert watch.news() == ["remove /log"]
