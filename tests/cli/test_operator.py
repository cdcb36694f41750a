"""The operator's questions, through the commands."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sr_poll.system import places
from tests.rig.commands import Program, poller, put, run, subscriber, tree
from tests.rig.mail import MailServer
from tests.rig.processes import free_port, program

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731


def announced(done):
    return sorted(line.rpartition("/")[2] for line in done.stdout.splitlines())


def spoil_password():
    path = places.config_root() / "credentials.conf"
    right = path.read_text()
    path.write_text(right.replace("@", "x@"))
    return lambda: path.write_text(right)


@only("mlsd")
def test_status_shows_the_servers_words_and_since_when(source):
    mend = spoil_password()
    feed = poller(source, None)
    feed.run("start")
    feed.wait(lambda: feed.status()["health"] == "failing")
    line = feed.run("status", expect=1).stdout.splitlines()[1]
    assert "530" in line and "since 20" in line and "never" in line
    mend()
    feed.wait(lambda: feed.status()["health"] == "ok" and feed.status()["good_pass_at"])


@pytest.mark.parametrize("words", ["['status']", "['--help']"])
def test_status_and_help_import_no_network_library(words):
    Program("poll", "feed", "outlet url", "destination file:/nowhere").run("once", expect=1)
    code = f"import sys; from sr_poll.cli.main import main; main('poll', {words}); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "sr_poll.cli.main" in modules
    assert not modules & {"pika", "paramiko", "requests", "urllib3", "ftplib", "ssl", "yaml", "lxml"}


@pytest.mark.parametrize("runs_a_command", [False, True])
def test_paramiko_loads_invoke_only_for_match_exec(runs_a_command):
    text = "Match exec true\nPort 7" if runs_a_command else "Port 7"
    code = "import sys; from sr_poll.remote.sftp.route import paramiko; "
    code += f"print(paramiko.SSHConfig.from_text({text!r}).lookup('a')['port'], 'invoke' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True, stdin=subprocess.DEVNULL)
    assert output.split() == ["7", str(runs_a_command)]


@only("sftp")
def test_why(source, tmp_path):
    (tmp_path / "picky.py").write_text("def on_line(parent):\n    return parent.entry.name != 'draft'\n")
    (tmp_path / "veto.py").write_text("def on_post(parent):\n    return 'secret' not in parent.msg.relpath\n")
    for name in ("sent.nc", "x.tmp", "other", "closed.nc", "draft", "secret.nc", "archive/old.nc"):
        put(source.root, name)
    (source.root / "closed.nc").chmod(0o604)
    lines = ["chmod 040", "prune archive", f"on_line {tmp_path}/picky.py", f"on_post {tmp_path}/veto.py"]
    feed = poller(source, None, *lines, r"reject .*\.tmp", r"accept .*\.nc")
    feed.run("once")
    put(source.root, "fresh.nc", age=None)
    url = f"{source.url.rstrip('/')}{source.path}"
    expected = {
        "sent.nc": "announced at 20",
        f"{url}/sent.nc": "announced at 20",
        "x.tmp": rf"reject .*\.tmp ({feed.path}:9)",
        f"{url}/other": "matched by no rule",
        "closed.nc": "chmod 040",
        "draft": "picky",
        "secret.nc": "refused by the plugin veto",
        "fresh.nc": "still settling",
        "absent": "not on the server",
        f"{url}/archive/old.nc": "is not listed",
    }
    for wanted, words in expected.items():
        assert words in feed.json("why", wanted)[0]["text"]


@only("file")
def test_why_when_the_broker_is_away(source):
    put(source.root, "f")
    feed = poller(source, None, "outlet post", f"broker amqp://me:pw@127.0.0.1:{free_port()}/")
    feed.run("once", expect=1)
    (answer,) = feed.json("why", "f")
    assert answer["state"] == "waiting" and "refused" in answer["text"]
    assert feed.status()["backlog"] == 1


@only("sftp", "ftps", "https", "file")
def test_probe_prints_a_config_that_works(source):
    today = time.gmtime()
    put(source.root, time.strftime("%Y/%m/%d/run.%Y%m%d/f", today))
    flags = ["-ca_file", source.ca_file] if source.ca_file else []
    output = run("sr_poll", "probe", source.url.rstrip("/") + source.path, *flags).stdout
    assert f"directory {source.path}/${{YYYY}}/${{MM}}/${{DD}}/run.${{YYYYMMDD}}\n" in output
    assert announced(Program("poll", "new", output).run("once", "-outlet", "url")) == ["f"]


def failed_stage(url, *flags):
    (found,) = map(json.loads, run("sr_poll", "probe", url, "--json", *flags, expect=1).stdout.splitlines())
    assert found["checks"][-1]["advice"]
    return [check["stage"] for check in found["checks"] if not check["ok"]]


@only("ftps")
def test_probe_names_the_stage_that_fails(source):
    url = source.url.rstrip("/")
    assert failed_stage(f"ftp://127.0.0.1:{free_port()}/") == ["reach"]
    assert failed_stage(url) == ["trust"]
    assert "trusting" in run("sr_poll", "trust", url).stdout
    assert failed_stage(f"{url}/absent") == ["listing"]


@only("mlsd")
def test_probe_names_a_refused_login(source):
    spoil_password()
    assert failed_stage(source.url) == ["login"]


@only("http")
def test_probe_estimates_the_time_zone(source):
    put(source.root, "f")
    output = run("sr_poll", "probe", source.url.rstrip("/") + source.path, "-timezone", "Asia/Tokyo").stdout
    assert "9 h behind Asia/Tokyo" in output


@only("sftp")
def test_an_unknown_host_key_is_refused_until_it_is_trusted(source, home):
    (home / ".ssh/known_hosts").unlink()
    put(source.root, "f")
    feed = poller(source, None)
    refusal = feed.run("once", expect=1).stderr
    fingerprint = feed.run("trust").stdout.split()[-1]
    assert fingerprint.startswith("SHA256:") and fingerprint in refusal and "sr_poll trust" in refusal
    assert announced(feed.run("once")) == ["f"]


@only("ftp")
def test_plan_counts_by_rule_and_changes_nothing(source):
    for name in ("a.nc", "b.nc", "c.tmp", "d"):
        put(source.root, name)
    feed = poller(source, None, r"reject .*\.tmp", r"accept .*\.nc", "accept unused")
    (plan,) = feed.json("plan")
    assert [(count["files"], count["verdict"]) for count in plan["counts"]] == [
        (1, "rejected"),
        (2, "to announce"),
        (0, "to announce"),
        (1, "matched by no rule"),
    ]
    assert not feed.state.exists()
    feed.run("start")
    feed.wait(lambda: feed.status()["files_total"] == 2)
    feed.add("accept d")
    assert feed.json("plan")[0]["announce"] == [{"path": f"{source.path}/d", "as": "settling"}]
    assert "would announce 1 " in feed.run("plan").stdout


@only("http")
def test_baseline_and_replay(source):
    for name, age in (("old", 7200), ("at the stop", 3630), ("since", 600)):
        put(source.root, name, age=age)
    stopped = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime((source.root / "at the stop").stat().st_mtime))
    feed = poller(source, None, "settle 0")
    assert "recorded 1 of 3" in feed.run("baseline", "--before", stopped).stdout
    assert announced(feed.run("once")) == ["at the stop", "since"]
    put(source.root, "skipped", age=None)
    feed.run("baseline")
    assert announced(feed.run("once")) == []
    feed.run("replay", "--since", "1d", "--until", "1h", "--match", "o")
    assert announced(feed.run("once")) == ["old"]
    feed.run("start")
    assert "2 files" in feed.run("replay", "--since", "1h", "--match", ".*e$|at").stdout
    feed.wait(lambda: feed.log().count("announced http") == 2)
    assert "neither" in feed.run("replay", "--since", "yesterday", expect=2).stderr


@only("file")
def test_a_switch_over_catches_up_on_dated_directories(source):
    for days, name in ((3, "sent by the old poller"), (2, "missed"), (0, "today")):
        put(source.root, time.strftime(f"%Y%m%d/{name}", time.gmtime(time.time() - days * 86400)), age=days * 86400)
    feed = poller(source, None, "settle 0", f"directory {source.path}/${{YYYYMMDD}}")
    feed.run("baseline", "--before", "71h")
    assert announced(feed.run("once")) == ["missed", "today"]


def test_an_empty_prefix_of_a_bucket_is_no_failure(s3):
    feed = poller(s3, None, "settle 0")
    assert announced(feed.run("once")) == []
    s3.put("f")
    assert announced(feed.run("once")) == ["f"]


@only("file")
def test_now_pause_and_resume(source):
    feed = poller(source, None, "sleep 1h", "settle 0")
    feed.run("now", expect=1)
    feed.run("pause")
    put(source.root, "one")
    feed.run("start")
    assert (feed.status()["health"], feed.status()["good_pass_at"]) == ("paused", None)
    feed.run("resume")
    feed.wait(lambda: "/one" in feed.log())
    put(source.root, "two")
    feed.run("now")
    feed.wait(lambda: "/two" in feed.log())
    feed.run("pause", "1s")
    feed.wait(lambda: feed.status()["health"] == "ok")


def waiting_plugin(tmp_path):
    """Holds up each listing of a file named `gate`, once `closed` exists and until it goes."""
    (tmp_path / "gate.py").write_text(
        "import os, time\n"
        "def on_line(parent):\n"
        f"    while parent.entry.name == 'gate' and os.path.exists('{tmp_path}/closed'):\n"
        f"        open('{tmp_path}/reached', 'w').close()\n"
        "        time.sleep(0.02)\n"
        "    return True\n"
    )
    (tmp_path / "closed").touch()
    return f"on_line {tmp_path}/gate.py"


@only("file")
def test_pause_does_not_end_a_running_baseline(source, tmp_path):
    put(source.root, "gate")
    feed = poller(source, None, waiting_plugin(tmp_path))
    with subprocess.Popen([program("sr_poll"), "baseline", feed.name], stdout=subprocess.PIPE, text=True) as baseline:
        try:
            feed.wait((tmp_path / "reached").exists)
            feed.run("pause")
        finally:
            (tmp_path / "closed").unlink()
        assert "recorded 1 of 1" in baseline.communicate()[0]


@only("file")
def test_a_pass_ends_at_a_pause_and_goes_on_at_resume(source, tmp_path):
    put(source.root, "gate")
    put(source.root, "sub/f")
    feed = poller(source, None, "sleep 1h", "loglevel debug", waiting_plugin(tmp_path))
    feed.run("start")
    feed.wait((tmp_path / "reached").exists)
    feed.run("pause")
    (tmp_path / "closed").unlink()
    feed.wait(lambda: "pass over" in feed.log())
    assert "0 to announce" in feed.log()
    feed.run("resume")
    feed.wait(lambda: "/sub/f" in feed.log())


@only("file")
def test_why_tells_of_a_correction_that_waits_for_its_marker(source):
    put(source.root, "f")
    put(source.root, "f.done")
    feed = poller(source, None, "done_file ${name}.done")
    assert announced(feed.run("once")) == ["f"]
    put(source.root, "f", b"half", age=None)
    assert announced(feed.run("once")) == []
    correction, original = feed.json("why", "f")
    assert correction["text"].startswith("waiting for its done_file: f.done is older")
    assert (correction["state"], correction["size"], original["state"]) == ("not done", 4, "announced")


@only("file")
def test_each_probed_feed_reaches_only_its_own_subscriber(source, home):
    feeds = {}
    for name in ("one", "two"):
        put(source.root, f"{name}/data/{name}.nc")
        output = run("sr_poll", "probe", f"{source.url.rstrip('/')}{source.path}/{name}/data").stdout
        lines = [line[4:] for line in output.splitlines() if re.match(r"#   \w", line)]
        fetch = Program("subscribe", name, *lines, f"base_dir {source.root}")
        feed = Program("poll", name, output)
        feed.run("declare")
        fetch.run("setup")
        feeds[name] = feed, fetch, home / lines[-1].rpartition("/")[2]
    for feed, _, _ in feeds.values():
        feed.run("once")
    for name, (_, fetch, directory) in feeds.items():
        fetch.run("once")
        assert list(tree(directory)) == [f"{name}.nc"]


@only("file")
def test_a_schedule_polls_only_at_its_times(source):
    put(source.root, "f")
    never = poller(source, None, "schedule 0 0 29 2 *", name="never")
    soon = poller(source, None, "schedule * * * * *", name="soon")
    run("sr_poll", "start")
    soon.wait(lambda: "announced" in soon.log(), 75)
    assert never.status()["good_pass_at"] is None


@pytest.fixture
def mailbox():
    with MailServer() as server:
        yield server


@pytest.fixture
def webhook():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.alerts, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@only("file")
def test_a_late_batch_is_named_and_each_change_of_state_alerts_once(source, tmp_path, webhook, mailbox):
    (tmp_path / "tell.py").write_text(
        f"def on_alert(parent):\n    print(parent.alert['state'], file=open('{tmp_path}/alerts', 'a'))\n"
        f"def on_batch(parent):\n    print(*parent.batch['names'], file=open('{tmp_path}/batches', 'a'))\n"
    )
    lines = [
        f"plugin {tmp_path}/tell.py",
        f"alert_url {webhook.url}",
        f"smtp {mailbox.url}",
        "alert_email ops@example.org",
    ]
    feed = poller(
        source, None, "settle 0", f"expect gfs.f{{000..006..3}} by {time.strftime('%H:%M', time.gmtime())}", *lines
    )
    put(source.root, "gfs.f003", age=None)
    for _ in range(2):
        feed.run("once")
    assert feed.status()["missing"] == ["gfs.f000", "gfs.f006"]
    for name in ("gfs.f000", "gfs.f006"):
        put(source.root, name, age=None)
    for _ in range(2):
        feed.run("once")
    source.root.rename(f"{source.root}.away")
    for _ in range(2):
        feed.run("once", expect=1)
    os.rename(f"{source.root}.away", source.root)
    states = ["late", "recovered", "failing"]
    assert [alert["state"] for alert in webhook.alerts] == (tmp_path / "alerts").read_text().split() == states
    assert [mail["Subject"].split()[-1] for mail in mailbox.mails] == states
    assert "gfs.f000, gfs.f006" in webhook.alerts[0]["text"]
    assert set((tmp_path / "batches").read_text().splitlines()) == {"gfs.f000 gfs.f003 gfs.f006"}


@only("file")
def test_a_quiet_feed_is_late(source):
    feed = poller(source, None, "sleep 0.1", "settle 0", "expect every 3s")
    feed.run("start")
    feed.wait(lambda: feed.status()["health"] == "late")
    feed.run("status", expect=1)
    put(source.root, "f")
    feed.wait(lambda: "alert: recovered" in feed.log())


@only("file")
def test_cleanup_spares_what_is_in_use(source, amqp, tmp_path):
    put(source.root, "f")
    fetch, feed = subscriber(source, amqp, tmp_path / "in"), poller(source, amqp)
    feed.run("once")
    assert "spared the exchange" in feed.run("cleanup").stdout
    assert "spared the queue" in fetch.run("cleanup").stdout
    assert "deleted the queue" in fetch.run("cleanup", "--force").stdout
    assert feed.json("why", "f")[0]["state"] == "announced"
    assert "deleted the exchange" in feed.run("cleanup", "--state").stdout
    assert not feed.state.exists()


@only("ftp", "http")
def test_ls(source):
    mtime = put(source.root, " odd -> name", bytes(12)).stat().st_mtime
    url = source.url.rstrip("/") + source.path
    assert json.loads(run("sr_poll", "ls", url, "--json", "--timezone", "Etc/GMT-2").stdout) == {
        "name": " odd -> name",
        "kind": "file",
        "size": 12,
        "size_exact": True,
        "mtime": time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime(mtime - 7200)),
        "mtime_precision": "minute",
        "mode": "0644" if source.kind == "ftp" else None,
    }
    assert run("sr_poll", "ls", url).stdout.splitlines()[1].endswith("   odd -> name")
    run("sr_poll", "ls", f"{url}/absent", expect=1)


def test_check_shows_origins_and_refuses_a_misspelling():
    feed = Program(
        "poll", "feed", "broker local:", "destination ftp://me:hunter2@host.example/", "directory /a/${YYYY}"
    )
    output = feed.run("check", "-sleep", "5m").stdout
    assert f"/a/${{YYYY}} = /a/{time.gmtime().tm_year}" in output and f"{feed.path}:3" in output
    assert "hunter2" not in output
    assert feed.json("check", "-sleep", "5m")[0]["settings"]["sleep"]["value"] == 300
    feed.add("rejcet .*")
    assert "reject" in feed.run("check", expect=2).stderr
    feed.write("borker local:", "destination file:/")
    assert "feed.conf:1" in feed.run("check", expect=2).stderr


@only("http")
def test_ls_takes_a_page_plugin(source, tmp_path):
    plugin = tmp_path / "fixed.py"
    plugin.write_text(
        "def on_html_page(parent):\n    parent.entries = {'x': '-rw-r--r-- 1 a b 7 Jan 02 2020 x'}\n    return True\n"
    )
    output = run("sr_poll", "ls", source.url.rstrip("/") + source.path, "-on_html_page", plugin, "--json").stdout
    assert (json.loads(output)["name"], json.loads(output)["size"]) == ("x", 7)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["strat", "feed"], "did you mean start"),
        (["once"], "usage: sr_poll once CONFIG"),
        (["status", "absent"], "no config 'absent'"),
        (["stop", "--force"], "does not take --force"),
        (["ls", "gopher://host.example/"], "use one of"),
    ],
)
def test_bad_usage_exits_2(words, advice):
    assert advice in run("sr_poll", *words, expect=2).stderr
