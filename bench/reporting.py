"""Reports with a million files on record, beside the same with a thousand."""

import http.client
import posixpath
import time
from contextlib import closing

from bench.process import verify
from bench.table import Timing, duration
from bench.trees import Tree
from tests.rig.processes import free_port, port_is_open

TIMES = 5
ABOUT_AS_LONG = 1.5


def reports(lab):
    few, many = Tree(lab.scaled(1000), 1000), Tree(lab.scaled(1_000_000), 1000)
    short, long = _time_reports(lab, few), _time_reports(lab, many)
    for name in long:
        work = f"{name}, with {many.files:,} files on record"
        yield duration(work, long[name], f"ours, with {few.files:,}", short[name], at_most=ABOUT_AS_LONG)


def _time_reports(lab, tree):
    source, last = lab.source("sftp", tree), tree.path(tree.files - 1)
    with lab.user(source) as user:
        user.configure("poll", "outlet url", f"destination {source.url}")
        user.run("sr_poll", "baseline", "bench")
        with user.state("poll") as state:
            verify("files on record", state.query("SELECT count(*) FROM files"), [(tree.files,)])

        def report(says, *words, status=0):
            timing = lab.median(user.run, "sr_poll", *words, status=status, times=TIMES)
            verify(f"{user.output!r} says {says}", says in user.output, True)
            return timing

        return {
            "`status`": report("stopped", "status", "bench", status=3),
            "`why NAME`": report("baseline", "why", "bench", posixpath.basename(last)),
            "`why URL`": report("baseline", "why", "bench", source.url + last),
            "The overview page": _time_overview(lab, user),
        }


def _time_overview(lab, user):
    port = free_port()
    with user.start("sr_poll", "web", "--no-token", "--listen", f"127.0.0.1:{port}") as server:
        server.wait_until(lambda: port_is_open(port), seconds=60)
        return lab.median(_get_overview, server, port, times=3 * TIMES)


def _get_overview(server, port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        started = time.perf_counter()
        connection.request("GET", "/")
        response = connection.getresponse()
        page, seconds = response.read(), time.perf_counter() - started
    verify("the page's status, and whether it names the feed", (response.status, b"bench" in page), (200, True))
    return Timing(seconds, memory=server.peak_memory)


ROWS = {"reports": reports}
