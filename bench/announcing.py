"""First passes, to the last confirm; and the same with what users add."""

import json
import sys
from functools import partial
from pathlib import Path

from bench.peers import start_sr3
from bench.process import Failed, verify
from bench.queues import AmqpQueue, LocalQueue, MqttQueue
from bench.table import Line, Timing, speed
from bench.trees import Tree

FILES = 100_000
PILOT = 500
PLUGIN = """
def on_line(parent):
    return not parent.line.endswith(".tmp")

def on_post(parent):
    parent.msg.headers["product"] = parent.msg.relpath.rpartition(".")[2]
    return True
"""
RULES = [rf"reject .*/model{number}_[0-9]+\.grib2$" for number in range(199)] + [r"accept .*\.grib2$"]


def announce(lab, source, *lines, broker=AmqpQueue):
    with lab.user(source) as user, broker(lab, user) as queue:
        user.write(".config/sarra/plugins/added.py", PLUGIN)
        user.configure_poll(source, queue, *lines)
        timing = user.run("sr_poll", "once", "bench", count=source.files)
        verify("our messages", queue.count(), source.files)
        return timing


def plain_pass(lab, kind, tree):
    """Several rows stand beside this one, so it is timed once."""
    return lab.once(("plain pass", kind, tree), lambda: lab.median(announce, lab, lab.source(kind, tree)))


def bare_publisher(lab, kind, files):
    source = lab.source(kind, Tree(1))
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue)
        user.run("sr_poll", "once", "bench")
        script, message = Path(__file__).with_name("publisher.py"), json.dumps(queue.take())
        timing = user.run(sys.executable, "-P", script, queue.login, queue.exchange, files, message, count=files)
        verify("the bare publisher's messages", queue.count(), files)
        return timing


def sr3(lab, kind, files, broker=AmqpQueue):
    """It lists everything before it announces, so it cannot be cut off. A pilot run tells how many files fit."""

    def timed(count):
        return _sr3_pass(lab, lab.source(kind, Tree(count)), broker)

    if not lab.options.peer_limit or files <= PILOT:
        return timed(files)
    start_up, timing = timed(1).seconds, timed(PILOT)
    fits = PILOT * lab.options.peer_limit / max(timing.seconds - start_up, timing.seconds / 4)
    if fits >= files:
        return timed(files)
    if fits >= 2 * PILOT:
        timing = timed(int(fits // PILOT) * PILOT)
    seconds = timing.seconds - start_up if timing.seconds > start_up else timing.seconds
    return Timing(seconds, timing.count, note=f"cut to {timing.count:,} files, less start-up")


def _sr3_pass(lab, source, broker):
    with lab.user(source) as user, broker(lab, user) as queue:
        where = [f"post_broker {queue.url}", f"post_exchange {queue.exchange}", f"pollUrl {source.server.url}/"]
        lines = [f"path {source.path}", "scheduled_interval 60", "fileAgeMax 0", f"messageCountMax {source.files}"]
        with start_sr3(user, "poll", *where, *lines) as process:
            timing = process.finish(source.files)
        if "dateparser" in process.output():  # it would log an error for each file, and read no date
            raise Failed("sr3 needs dateparser to poll FTP: ./run bench installs it")
        verify("sr3's messages", queue.count(), source.files)
        return timing


def first_pass(kind, lab):
    files = lab.scaled(FILES)
    work, ours = f"First pass, {files:,} files, {kind.upper()}", plain_pass(lab, kind, Tree(files))
    yield speed(work, ours, "bare publisher", lab.peer(bare_publisher, kind, files), at_least=0.7)
    yield speed(work, ours, "sr3", lab.peer(sr3, kind, files), at_least=8)


def first_pass_on_mqtt(lab):
    files = lab.scaled(20_000)
    ours = lab.median(announce, lab, lab.source("sftp", Tree(files)), broker=MqttQueue)
    work = f"First pass, {files:,} files, SFTP to MQTT"
    yield speed(work, ours, "ours, to RabbitMQ", plain_pass(lab, "sftp", Tree(files)))
    try:
        yield speed(work, ours, "sr3", lab.peer(sr3, "sftp", files, MqttQueue))
    except Failed as failure:  # sr3 3.3.1 raises a NameError at each message that it would publish on MQTT
        yield Line(work, str(ours), f"no figure; {str(failure).splitlines()[0]}", verdict="PEER FAILED", usage=ours)


def added(what, lab, lines=(), kind="sftp", plain="sftp", broker=AmqpQueue):
    tree = Tree(lab.scaled(FILES))
    ours = lab.median(announce, lab, lab.source(kind, tree), *lines, broker=broker)
    work = f"First pass, {tree.files:,} files, {what}"
    yield speed(work, ours, f"ours, plain {plain.upper()}", plain_pass(lab, plain, tree))


ROWS = {
    **{f"first-pass-{kind}": partial(first_pass, kind) for kind in ("sftp", "ftp", "http")},
    "first-pass-mqtt": first_pass_on_mqtt,
    "added-on-line": partial(added, "an `on_line` plugin", lines=["on_line added"]),
    "added-on-post": partial(added, "an `on_post` plugin", lines=["on_post added"]),
    "added-rules": partial(added, "200 rules", lines=RULES),
    "added-v03": partial(added, "v03", lines=["post_topic_prefix v03.post"]),
    "added-ftps": partial(added, "FTPS", kind="ftps", plain="ftp"),
    "added-local": partial(added, "the `local:` broker", broker=LocalQueue),
}
