"""Plugins as Sarracenia's users wrote them, and the options that shape messages, through the installed commands."""

import textwrap
import time

import pytest

from sr_poll.system.places import config_root
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.listings import SAMPLES
from tests.rig.sources import Nginx, Source


@pytest.fixture
def source(source_server, home):
    return Source("ftp", source_server("ftp"))


@pytest.fixture
def site(source_server, home):
    return Source("http", source_server("http"))


def old_style(hook, body, name=None):
    """Installs a plugin that assigns `self.HOOK` and imports nothing. Returns its config line."""
    name = name or f"my_{hook}"
    method = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    script = f"class Mine:\n    def perform(self, parent):\n{method}\nself.{hook} = Mine().perform\n"
    put(config_root(), f"plugins/{name}.py", script.encode())
    return f"{hook} {name}"


def test_on_line_sees_an_ls_line_and_its_option(source):
    for name, size in (("small", 2), ("large", 200), ("sub/larger", 200)):
        put(source.root, name, b"x" * size)
    floor = "return parent.line.startswith('d') or int(parent.line.split()[4]) >= int(parent.floor_bytes[0])"
    printed = poller(source, None, old_style("on_line", floor), "floor_bytes 100").run("once").stdout
    assert sorted(url.rpartition("/")[2] for url in printed.split()) == ["large", "larger"]


def test_on_html_page_gives_lines_by_name(site, local, tmp_path):
    put(site.root, "index.html", b"<html><body>Today: <b>a.csv</b></body></html>")
    put(site.root, "a.csv", b"12345")
    body = """
        name = re.search('<b>(.*)</b>', parent.data).group(1)
        parent.entries = {name: '-rwxr-xr-x 1 101 10 5 Jan 02 2020 ' + name}
        return True
    """
    fetch = subscriber(site, local, tmp_path)
    poller(site, local, old_style("on_html_page", body)).run("once")
    fetch.run("once")
    assert tree(tmp_path) == {"a.csv": b"12345"}


def test_a_thredds_catalog_is_polled_and_its_files_fetched(local, tmp_path):
    catalog = (SAMPLES / "http/thredds-html.html").read_bytes()
    files = {f"{folder}{name}": name.encode() for folder in ("", "2025/") for name in ("mask.nc", "sst_20260309.nc")}
    with Nginx() as server:
        site = Source("http", server)
        put(site.root, "catalog/ocean/catalog.html", catalog)
        put(site.root, "catalog/ocean/2025/catalog.html", catalog.replace(b"2025/catalog.html", b"../"))
        for name, data in files.items():
            put(site.root, f"fileServer/ocean/{name}", data)
        fetch = subscriber(site, local, tmp_path, "mirror on", "strip 4")
        rules = [f"directory {site.path}/catalog/ocean", "accept (mask|sst_20260309)"]
        poller(site, local, "on_html_page thredds", "index_page catalog.html", *rules).run("once")
        fetch.run("once")
    assert tree(tmp_path) == files


def test_what_do_poll_posts_is_neither_lost_nor_repeated(site, amqp, tmp_path):
    body = """
        for name in sorted(os.listdir(parent.shelf[0])):
            parts = '1,%d,1,0,0' % os.path.getsize(parent.shelf[0] + '/' + name)
            if name == 'by_url':
                url = urllib.parse.urlparse(parent.destination + parent.web_path[0] + '/' + name)
                parent.poster.post(parent.exchange, url, parent.to_clusters, parts, '0,0')
            else:
                parent.post(parent.exchange, parent.destination, parent.web_path[0] + '/' + name, None, parts, '0,0')
        return True
    """
    for name in ("by_path", "by_url"):
        put(site.root, name, name.encode())
    feed = poller(site, amqp, old_style("do_poll", body), f"shelf {site.root}", f"web_path {site.path}")
    feed.run("once", expect=None)  # nobody is bound yet
    fetch, tap = subscriber(site, amqp, tmp_path), amqp.tap()
    feed.run("once")
    feed.run("once")
    assert len(tap.drain()) == 2
    put(site.root, "by_path", b"it has grown")
    feed.run("once")
    fetch.run("once")
    assert len(tap.drain()) == 3
    assert tree(tmp_path) == tree(site.root)


def test_a_do_poll_that_hangs_holds_up_neither_its_posts_nor_the_stop(site, local, tmp_path):
    put(site.root, "early")
    inbox, stopped = tmp_path / "in", tmp_path / "stopped"
    body = f"parent.post(None, parent.destination, '{site.path}/early')\ntime.sleep(3600)"
    fetch = subscriber(site, local, inbox)
    feed = poller(site, local, old_style("do_poll", body), old_style("on_stop", f"open({str(stopped)!r}, 'w')"))
    with fetch.foreground(), feed.foreground() as service:
        fetch.wait(lambda: inbox.exists() and tree(inbox) == tree(site.root))
        service.process.terminate()
        assert service.process.wait(60) == 0
    assert stopped.exists()


def test_a_file_that_waits_for_on_post_behind_a_hung_do_poll_outlasts_the_stop(site, local, tmp_path):
    put(site.root, "early")
    inbox, hung = tmp_path / "in", tmp_path / "hung"
    body = f"""
        if not os.path.exists({str(hung)!r}):
            parent.post(None, parent.destination, '{site.path}/early')
            open({str(hung)!r}, 'w')
            time.sleep(3600)
    """
    fetch = subscriber(site, local, inbox)
    feed = poller(site, local, old_style("do_poll", body), old_style("on_post", "return True"))
    with feed.foreground() as service:
        feed.wait(hung.exists)
        service.process.terminate()
        assert service.process.wait(60) == 0
    feed.run("once")
    fetch.run("once")
    assert tree(inbox) == tree(site.root)


def test_on_post_and_the_header_options_shape_the_message(source, amqp):
    for name in ("kept", "vetoed"):
        put(source.root, name)
    body = """
        parent.msg.headers['site'] = 'north'
        parent.msg.topic = 'v02.post.elsewhere'
        return 'vetoed' not in parent.msg.relpath
    """
    tap = amqp.tap()
    feed = poller(source, amqp, old_style("on_post", body), "header k=v", "to A,B", "source radar", "cluster here")
    feed.run("once")
    feed.run("once")
    (message,) = tap.drain()
    assert "size=4 " in message.headers.pop("sr_poll_listed")
    added = {"site": "north", "k": "v", "to_clusters": "A,B", "source": "radar", "from_cluster": "here"}
    assert (message.topic, message.headers) == ("v02.post.elsewhere", added | {"parts": "1,4,1,0,0", "sum": "0,0"})


def test_post_exchange_split_sends_each_file_to_one_of_the_exchanges(source, amqp):
    names = sorted(put(source.root, f"f{number}").name for number in range(30))
    taps = [amqp.tap(exchange=f"{amqp.exchange}{number:02}") for number in range(3)]
    poller(source, amqp, "post_exchange_split 3").run("once")
    shares = [[message.body.decode().rpartition("/")[2] for message in tap.drain()] for tap in taps]
    assert all(shares)
    assert sorted(name for share in shares for name in share) == names


def test_on_message_do_download_and_on_file_work_together(source, local, tmp_path):
    for name in ("usual", "special", "unwanted"):
        put(source.root, name, name.encode())
    redirect = """
        parent.msg.new_file += '.dat'
        if 'special' in parent.msg.relpath:
            parent.msg.urlstr = parent.msg.urlstr.replace('ftp:', 'download:')
            parent.msg.url = urllib.parse.urlparse(parent.msg.urlstr)
        return 'unwanted' not in parent.msg.relpath
    """
    download = """
        shutil.copy(parent.msg.relpath, parent.msg.new_file)
        open(parent.msg.new_file, 'a').write('!')
        return True
    """
    mark = "shutil.copy(parent.msg.new_file, parent.msg.new_dir + '/seen.' + parent.msg.new_file)\nreturn True"
    hooks = [old_style("on_message", redirect), old_style("do_download", download), old_style("on_file", mark)]
    fetch = subscriber(source, local, tmp_path, *hooks)
    poller(source, local).run("once")
    fetch.run("once")
    stored = {"usual.dat": b"usual", "special.dat": b"special!"}
    assert tree(tmp_path) == stored | {f"seen.{name}": data for name, data in stored.items()}


@pytest.mark.parametrize("kind", ["poll", "subscribe", "work"])
def test_start_heartbeat_and_stop_are_heard(source, local, tmp_path, kind):
    diary = put(tmp_path, "diary", b"")
    hooks = [
        old_style(hook, f"open({str(diary)!r}, 'a').write('{hook} ')\nreturn True")
        for hook in ("on_start", "on_heartbeat", "on_stop")
    ]
    lines = [*hooks, "heartbeat 0.1"]
    if kind == "work":
        service = Program("work", "stage", *lines, f"watch {source.root}", f"move_to {tmp_path}/done")
    else:
        service = poller(source, local, *lines) if kind == "poll" else subscriber(source, local, tmp_path, *lines)
    with service.foreground():
        service.wait(lambda: diary.read_text().count("on_heartbeat") >= 2)
    first, *between, last = diary.read_text().split()
    assert (first, set(between), last) == ("on_start", {"on_heartbeat"}, "on_stop")


def test_sr_work_calls_on_alert(tmp_path):
    diary = put(tmp_path, "diary", b"")
    hook = old_style("on_alert", f"open({str(diary)!r}, 'a').write(str(parent.alert))\nreturn True")
    put(tmp_path, "in/file")
    steps = "steps: [{name: doomed, run: 'false', retries: 0}]"
    stage = Program("work", "stage", hook.replace(" ", ": "), f"watch: {tmp_path}/in", steps, suffix=".yaml")
    with stage.foreground():
        stage.wait(lambda: "failing" in diary.read_text())


@pytest.mark.parametrize("hook", ["on_line", "on_post", "on_message", "on_file"])
def test_a_file_waits_for_a_plugin_that_raises_and_the_others_go_on(source, local, tmp_path, hook):
    for name in ("a", "poison", "z"):
        put(source.root, name)
    inbox, broken = tmp_path / "in", put(tmp_path, "broken")
    body = f"""
        subject = {"parent.line" if hook == "on_line" else "parent.msg.relpath"}
        if 'poison' in subject and os.path.exists({str(broken)!r}):
            raise KeyError('no such station')
        return True
    """
    line, is_polls = old_style(hook, body, "fragile"), hook in ("on_line", "on_post")
    passed = old_style("on_file", f"open({str(tmp_path / 'passed')!r}, 'a').write(parent.msg.new_file + ' ')\nreturn 1")
    fetch = subscriber(source, local, inbox, "" if is_polls else line, passed)
    feed = poller(source, local, line if is_polls else "")

    log = feed.run("once", expect=int(is_polls)).stderr + fetch.run("once", expect=int(not is_polls)).stderr
    assert all(part in log for part in ("Traceback", "fragile.py", "no such station"))
    assert sorted((tmp_path / "passed").read_text().split()) == ["a", "z"]
    broken.unlink()
    feed.run("once")
    fetch.run("once")
    assert sorted((tmp_path / "passed").read_text().split()) == ["a", "poison", "z"]
    assert tree(inbox) == tree(source.root)


def test_msg_delay_holds_a_message_across_a_restart(source, local, tmp_path):
    put(source.root, "late")
    fetch = subscriber(source, local, tmp_path, "on_message msg_delay", "msg_delay 3")
    before = time.time()
    poller(source, local).run("once")
    fetch.run("once")
    with fetch.foreground():
        fetch.wait(lambda: tree(tmp_path) == tree(source.root))
    assert (tmp_path / "late").stat().st_ctime >= before + 3


def test_msg_stopper_ends_the_service_and_loses_nothing(source, local, tmp_path):
    for number in range(20):
        put(source.root, f"f{number}")
    fetch = subscriber(source, local, tmp_path, "plugin msg_stopper", "prefetch 1", environment={"MAX_MESSAGES": "3"})
    poller(source, local).run("once")
    with fetch.foreground() as service:
        assert service.process.wait(60) == 0
    assert len(tree(tmp_path)) >= 3
    fetch.environment = {}
    fetch.run("once")
    assert tree(tmp_path) == tree(source.root)


def test_a_plugin_that_only_runs_wget_is_passed_over(source, local, tmp_path):
    fetch = subscriber(source, local, tmp_path, "do_download download_wget", "download_wget_command /usr/bin/wget")
    assert "download_wget is not needed" in fetch.run("check").stdout
