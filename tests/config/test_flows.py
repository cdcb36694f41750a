"""sr3's flow/ folder: which program runs each config, and how it is named."""

import json

import pytest

from sr_poll.config import search
from sr_poll.config.credentials import Credentials
from sr_poll.config.dialects import SR3
from sr_poll.config.load import load
from sr_poll.hooks import Hooks
from tests.hooks.test_callbacks import install
from tests.rig.commands import put, run
from tests.rig.plugins import polled

POSTING = "post_broker local:; post_baseUrl http://127.0.0.1/; callback post.message;"
SCHEDULED = POSTING + "callback scheduled; scheduled_interval 1h; path a;"
READING = "broker amqp://reader@127.0.0.1/;"


def flow(lines, name="f.conf"):
    return put(SR3.root, f"flow/{name}", lines.replace(";", "\n").encode())


@pytest.mark.parametrize(
    ("lines", "program", "downloads", "announces"),
    [
        (SCHEDULED, "subscribe", False, True),
        (POSTING + "include poll.inc; pollUrl http://127.0.0.1/; path a", "poll", False, True),
        (SCHEDULED + "download on; directory /a", "subscribe", True, True),
        (SCHEDULED + "directory /a", "subscribe", False, True),
        (SCHEDULED + "include own.inc", "subscribe", True, True),
        (SCHEDULED.replace("callback post.message", "download"), "subscribe", True, False),
        (READING + POSTING + "flowCallback sarracenia.flowcb.gather.message.Message", "subscribe", False, True),
        (READING + "flowMain sarra", "sarra", True, False),
        (READING + "include subscribe.inc", "subscribe", True, False),
        (READING + 'flow_main "Sarra" #as before', "sarra", True, False),
        (READING + 'include "sarra.inc" #as before', "sarra", True, False),
        (SCHEDULED.replace("post.message", "post.message #announce"), "subscribe", False, True),
    ],
)
def test_its_lines_choose_its_program(lines, program, downloads, announces):
    flow("download True", "own.inc")
    flow(lines)
    assert [each for each in ("poll", "subscribe", "sarra") if search.config_names(each, with_sr3s=True)] == [program]
    config = load(program, "flow/f")
    assert (config.traits.consumes and not config.settings.notify_only) == downloads
    assert bool(config.settings.post_broker) == announces


def test_one_that_gathers_files_is_a_watch_and_an_empty_one_is_refused(refusal):
    flow(POSTING + "callback gather.file; path /a")
    assert load("watch", "flow/f").settings.post_broker
    flow("")
    assert "only what its callbacks do" in refusal(load, "subscribe", "flow/f")


@pytest.mark.parametrize("name", ['"gather.message"', "gather.message #the queue"])
def test_quotes_and_comments_do_not_hide_that_it_subscribes(name):
    flow(f"callback {name};{READING}")
    assert load("subscribe", "flow/f").settings.bind_queue


def test_the_line_that_chose_its_program_is_not_said_to_be_ignored():
    flow(READING + "flowMain sarra")
    assert not any("flowMain" in each for each in load("sarra", "flow/f").notices)


def test_one_that_would_end_by_itself_is_refused(refusal):
    flow(SCHEDULED + "sleep -1")
    assert "use the `once` action" in refusal(load, "subscribe", "flow/f")


def test_options_that_callbacks_read_are_not_said_to_be_ignored():
    for lines, count in ((SCHEDULED, 0), (READING + "callback gather.message;", 3)):
        flow(lines + "batch 2; pollUrl http://127.0.0.1/; rename x/")
        assert sum("is ignored" in each for each in load("subscribe", "f").notices) == count


def test_what_is_gathered_too_young_waits_and_each_version_is_news_to_sarracenia(tmp_path):
    body = f"""
        def gather(self, most):
            names = os.listdir('{tmp_path}/spool')
            found = [sarracenia.Message.fromFileInfo(n, self.o, os.stat('{tmp_path}/spool/' + n)) for n in names]
            for name in names:
                os.remove('{tmp_path}/spool/' + name)
            return True, found
    """
    put(tmp_path, "spool/a", age=10)
    lines = f"{POSTING}{install('x', body)}; outlet json; rename to/;"
    flow(lines + "fileAgeMin 1h")
    assert not run("sr", "once", "flow/f", expect=None).stdout
    flow(lines)
    announced = json.loads(run("sr", "once", "flow/f").stdout)
    assert (announced["relPath"], announced["rename"], announced["identity"]["method"]) == ("a", "to/a", "cod")


def test_scheduled_has_sr3s_attributes_and_its_pause_where_there_is_no_schedule(tmp_path):
    body = """
        def gather(self, most):
            if not self.ready_to_gather():
                return []
            pause = (self.next_gather_time - self.last_gather_time).total_seconds()
            name = ''.join(self.o.scheduled_hour) or str(round(pause, -1))
            return [sarracenia.Message.fromFileInfo(name, self.o)]
    """
    line = install("x", body, "sarracenia.flowcb.scheduled.Scheduled")
    for schedule, paths in (
        ("", ["300.0"]),
        ("scheduled_interval 1h", ["3600.0"] * 2),
        ("scheduled_hour 6,7", ["6,7"] * 2),
    ):
        flow(f"{POSTING}{line};{schedule}")
        hooks = Hooks(load("subscribe", "f"), Credentials())
        assert [file.path for file in polled(hooks) + polled(hooks)] == paths


def test_it_keeps_its_name_and_its_queue(home):
    flow("queueName q_reader.${PROGRAM};" + READING + "callback gather.message", "named.conf")
    assert load("subscribe", "named").settings.queue_name == "q_reader.flow"
    flow(READING + "callback gather.message")
    left = [{"broker": "amqp://reader@127.0.0.1/", "queue": {"name": "q_reader.flow.f.1"}}]
    put(home, ".cache/sr3/flow/f/subscriptions.json", json.dumps(left).encode())
    assert load("subscribe", "f").settings.queue_name == "q_reader.flow.f.1"


def test_sr_takes_it_by_sr3s_name_and_starts_none_unasked():
    flow(SCHEDULED + "outlet url")
    assert "name each of sr3's the first time" in run("sr", "once", "flow/*", expect=2).stderr
    assert run("sr", "once", "flow/f").stdout.split() == ["http://127.0.0.1/a"]
    assert "there is no config 'flow/g'" in run("sr", "once", "flow/g", expect=2).stderr
    run("sr", "start", "flow/f")
    assert "subscribe/f" in run("sr", "status", "flow/*").stdout
    run("sr", "stop", "flow/f")
