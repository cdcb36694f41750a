"""`ok` means that work is moving and nothing is owed, and nothing else raises an alarm. Through the real commands."""

import fcntl
import os
import signal
import time

import psutil
import pytest
import requests

from sr_poll import api
from sr_poll.config.settings import Settings
from sr_poll.subscribe.download.partial import temporary_path
from sr_poll.system.pidfile import Pidfile
from sr_poll.work import add as add_job
from tests.rig.commands import Program, poller, put, run, subscriber
from tests.rig.mail import MailServer
from tests.rig.processes import Daemon, free_port, program, wait_until

QUICK = "stall_after 2s"
only_files = pytest.mark.parametrize("source", ["file"], indirect=True)


@pytest.fixture
def plugin(tmp_path):
    """Its hook waits until the file `go` is there. The alerts go to the file `alerts`."""

    def write(hook=None, body="wait()"):
        lines = [
            "import os, time",
            f"def wait():\n    while not os.path.exists('{tmp_path}/go'):\n        time.sleep(0.05)",
            f"def on_alert(parent):\n    print(parent.alert['state'], file=open('{tmp_path}/alerts', 'a'))",
            f"def {hook}(parent):\n    {body}\n    return True" if hook else "",
        ]
        (tmp_path / "plugin.py").write_text("\n".join(lines))
        return f"plugin {tmp_path}/plugin.py"

    yield write
    (tmp_path / "go").touch()


@pytest.fixture
def alerts(tmp_path):
    return lambda: (tmp_path / "alerts").read_text().split() if (tmp_path / "alerts").exists() else []


@pytest.fixture
def feed(tmp_path):
    (tmp_path / "data").mkdir()
    return Program("poll", "feed", "outlet url", f"destination file:{tmp_path}/data", "sleep 0.1", "settle 0")


def summary(service):
    return next(each for each in api.status() if (each.program, each.name) == (service.kind, service.name))


def becomes(service, health, saying=""):
    def fits():
        found = summary(service)
        return found.health == health and saying in " ".join(each.text for each in found.troubles) and found

    return wait_until(fits, 40, lambda: f"{summary(service)}\n{service.log()[-3000:]}")


def worker_of(service):
    return Pidfile(service.state).notes()["workers"][0]


def test_a_service_that_died_is_failing_until_it_is_started_or_stopped(feed):
    elsewhere = feed.path.rename(feed.path.parent.parent / "feed.conf")
    for remedy, after in (("start", 0), ("stop", 3)):
        run("sr_poll", "start", elsewhere)
        os.kill(summary(feed).pid, signal.SIGKILL)
        becomes(feed, "failing", "it was killed")
        assert "it was killed" in run("sr", "status", expect=1).stdout
        run("sr_poll", remedy, elsewhere)
        feed.run("status", expect=after)


@pytest.mark.parametrize("worker_too", [False, True])
def test_a_killed_service_is_alerted_once(feed, worker_too):
    with MailServer(free_port()) as mail:
        feed.add(f"smtp {mail.url}", "alert_email ops@example.org")
        feed.run("start")
        supervisor, worker = summary(feed).pid, worker_of(feed)
        if worker_too:  # as when the machine goes down
            os.kill(supervisor, signal.SIGSTOP)
            os.kill(worker, signal.SIGKILL)
        os.kill(supervisor, signal.SIGKILL)
        becomes(feed, "failing", "it was killed")
        feed.wait(lambda: worker_too or mail.mails)
        feed.run("start")
        feed.wait(lambda: mail.mails[1:])
        feed.run("stop")
        feed.run("once")
    assert [each["Subject"].split()[-1] for each in mail.mails] == ["failing", "recovered"]
    assert "it was killed" in mail.mails[0].get_content()


@only_files
@pytest.mark.parametrize("is_killed", [False, True])
def test_another_service_alerts_for_one_that_is_dead_or_stopped_while_work_waits(source, local, tmp_path, is_killed):
    with MailServer(free_port()) as mail:
        fetch = subscriber(source, local, tmp_path / "in", f"smtp {mail.url}", "alert_email ops@example.org", QUICK)
        fetch.run("start")
        if is_killed:  # with its worker, as by the kernel for want of memory
            os.kill(supervisor := summary(fetch).pid, signal.SIGSTOP)
            os.kill(worker_of(fetch), signal.SIGKILL)
            os.kill(supervisor, signal.SIGKILL)
        else:
            fetch.run("stop")
            put(source.root, "f")
        (poll := poller(source, local, QUICK)).run("start")
        poll.wait(lambda: mail.mails)
        poll.run("stop")
        fetch.run("start")
        fetch.wait(lambda: mail.mails[-1]["Subject"].endswith("recovered"))
        becomes(fetch, "ok")
    assert mail.mails[0]["Subject"].startswith("sr_subscribe fetch")
    assert ("it was killed" if is_killed else "work waits, and it is not running") in mail.mails[0].get_content()


def test_a_killed_once_is_no_dead_service(feed, plugin):
    feed.add(plugin("on_start"), "stall_after 0.5s")
    with Daemon([program("sr_poll"), "once", "feed"], feed.path.with_suffix(".out")) as once:
        becomes(feed, "failing", "stuck in on_start")
        once.process.kill()
        becomes(feed, "stopped")


def test_a_refused_start_or_reload_leaves_a_mark(feed, plugin, alerts):
    feed.add(plugin(), QUICK)
    good = feed.path.read_text()
    feed.add("sleep soon")
    feed.run("start", expect=2)
    assert "its start was refused" in feed.run("status", expect=1).stdout
    feed.write(good)
    feed.run("start")
    feed.add("sleep soon")
    os.kill(summary(feed).pid, signal.SIGHUP)  # as systemd does, where nobody sees an answer
    becomes(feed, "failing", "runs on with its old config")
    feed.wait(lambda: alerts() == ["failing"])
    feed.write(good)
    feed.run("reload")
    feed.run("status")
    feed.wait(lambda: alerts() == ["failing", "recovered"])
    run("sr_poll", "start", "misspelt", expect=2)
    assert not feed.state.with_name("misspelt").exists()


def test_a_worker_that_is_stuck_in_on_start_fails_and_can_be_stopped(feed, plugin):
    feed.add(plugin("on_start"), QUICK, "timeout 1h")
    assert "on_start" in feed.run("start", expect=1).stderr
    assert "on_start" in feed.run("status", expect=1).stdout
    feed.run("stop")
    feed.run("status", expect=3)


def test_a_start_that_hangs_can_be_stopped_at_once(feed, plugin):
    feed.add(plugin("on_start"), "timeout 1h")
    with feed.foreground() as service:
        feed.wait(lambda: Pidfile(feed.state).notes().get("starting"))
        feed.run("stop")
        assert service.process.wait(30) == 0


@pytest.mark.parametrize("who", ["worker", "supervisor"])
def test_a_suspended_process_is_failing(feed, who):
    feed.add(QUICK)
    feed.run("start")
    os.kill(worker_of(feed) if who == "worker" else summary(feed).pid, signal.SIGSTOP)
    becomes(feed, "failing", "does not move")
    feed.run("stop")
    feed.run("status", expect=3)


def test_a_worker_that_keeps_dying_is_alerted(feed, plugin, tmp_path):
    with MailServer(free_port()) as mail:
        crash = plugin("on_line", f"os.path.exists('{tmp_path}/go') or os._exit(1)")
        feed.add(crash, QUICK, f"smtp {mail.url}", "alert_email ops@example.org")
        feed.run("start")
        put(tmp_path, "data/f")
        feed.wait(lambda: mail.mails)
        assert mail.mails[0]["Subject"].endswith("failing")
        # The supervisor tells of the deaths, or the next worker of their cause.
        assert any(words in mail.mails[0].get_content() for words in ("ended with status 1", "crashed the worker"))


@pytest.mark.parametrize(("hook", "who"), [("on_line", "the feed"), ("on_post", "the announcer")])
def test_a_stuck_thread_is_failing_even_if_the_feed_is_paused(feed, plugin, tmp_path, hook, who):
    feed.add(plugin(hook), QUICK)
    feed.run("start")
    put(tmp_path, "data/f")
    becomes(feed, "failing", f"{who} is stuck in {hook}, of {tmp_path}/plugin.py")
    feed.run("pause")
    feed.run("status", expect=1)
    (tmp_path / "go").touch()
    becomes(feed, "paused")


def test_a_poll_that_never_ends_is_failing(feed, plugin):
    feed.add(plugin("do_poll"), "stall_after 0.3s")
    feed.run("start", expect=None)
    becomes(feed, "failing", "a pass goes on and on")


def test_an_alert_that_cannot_be_delivered_shows_until_it_is(feed, tmp_path):
    port = free_port()
    feed.add(f"smtp smtp://127.0.0.1:{port}", "alert_email ops@example.org")
    (tmp_path / "data").rmdir()
    feed.run("start")
    becomes(feed, "failing", "alert_email")
    (tmp_path / "data").mkdir()
    feed.wait(lambda: "alert: recovered" in feed.log())
    assert "kept for another try" in feed.run("status", expect=1).stdout
    with MailServer(port) as mail:
        becomes(feed, "ok")
    assert [each["Subject"].split()[-1] for each in mail.mails] == ["failing", "recovered"]


def test_a_deleted_config_leaves_the_reports_and_its_state_can_go(feed):
    work = Program("work", "stage", "steps: [{name: a, run: ['true']}]", suffix=".yaml")
    for service in (feed, work):
        service.run("once")
        service.path.unlink()
    assert api.status() == []
    for service in (feed, work):
        service.run("cleanup", "--state")
        assert not service.state.exists()


@only_files
def test_a_poller_that_nobody_hears_is_failing(source, local, tmp_path):
    put(source.root, "f")
    feed = poller(source, local, QUICK)
    feed.run("start")
    becomes(feed, "failing", "until a queue is bound")
    subscriber(source, local, tmp_path / "in")
    becomes(feed, "ok")


@only_files
def test_a_relay_that_nobody_hears_is_failing(source, local, tmp_path):
    put(source.root, "f")
    onward = f"{local.exchange}_relayed"
    posting = f"post_exchange {onward}", "post_base_url file:/"
    relay = subscriber(source, local, tmp_path / "in", QUICK, *posting, kind="sarra")
    poller(source, local).run("once")
    relay.run("start")
    becomes(relay, "failing", "until a queue is bound")
    local.tap(exchange=onward)
    becomes(relay, "ok")


@only_files
def test_all_that_waits_for_a_stuck_subscriber_is_shown(source, broker, plugin, alerts, tmp_path):
    fetch = subscriber(source, broker, tmp_path / "in", plugin("on_message"), QUICK, "prefetch 5", "plugin_wait 0")
    for number in range(40):
        put(source.root, f"f{number}")
    began = time.time()
    poller(source, broker).run("once")
    announced = time.time()
    fetch.run("start")
    counted = broker.kind != "mqtt"
    becomes(fetch, "failing", "stuck in on_message")
    fetch.wait(lambda: summary(fetch).backlog == (40 if counted else 5))
    found = summary(fetch)
    assert found.queue_counted == counted and began <= found.waiting_since <= announced
    assert f" {'40' if counted else '5+'} " in fetch.run("status", expect=1).stdout
    (tmp_path / "go").touch()
    fetch.wait(lambda: (summary(fetch).backlog, summary(fetch).files_total) == (0, 40))
    fetch.wait(lambda: alerts() == ["failing", "recovered"])
    assert (becomes(fetch, "ok").waiting_since, fetch.status()["waiting_since"]) == (None, None)


@only_files
@pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)
def test_the_queue_of_a_stopped_subscriber_is_counted_and_may_not_wait_for_long(source, broker, tmp_path):
    fetch = subscriber(source, broker, tmp_path / "in", QUICK)
    by_cron = subscriber(source, broker, tmp_path / "cron", QUICK, name="cron")
    by_cron.run("once")
    fetch.run("start")
    fetch.run("stop")
    feed = poller(source, broker, QUICK, "sleep 0.1", "settle 0")
    feed.run("start")
    fetch.wait(lambda: summary(fetch).queue_counted)
    assert summary(fetch).health == "stopped"
    for name in "abc":
        put(source.root, name)
    becomes(fetch, "failing", "work waits, and it is not running")
    fetch.wait(lambda: summary(fetch).backlog == summary(by_cron).backlog == 3)
    assert summary(by_cron).health == "stopped"
    feed.run("stop")
    fetch.run("once")
    assert (summary(fetch).health, summary(fetch).backlog) == ("stopped", 0)


@only_files
def test_the_queues_on_several_brokers_are_counted_together(source, amqp, local, plugin, tmp_path):
    lines = [f"broker {each.url}\nexchange {each.exchange}\nsubtopic #" for each in (amqp, local)]
    lines += [
        plugin("on_message", "time.sleep(0.2)"),
        "prefetch 1",
        f"directory {tmp_path}/in",
        "accept .*",
    ]
    fetch = Program("subscribe", "fetch", "dialect sr3", "topicPrefix v02.post", *lines, f"base_dir {source.root}")
    for number in range(100):
        put(source.root, f"f{number}")
    for each in (amqp, local):
        each.connect().declare_exchange(each.exchange)
    fetch.run("setup")
    for each in (amqp, local):
        poller(source, each, name=each.kind).run("once")
    (fetch.state / "queue-depth.json").unlink(missing_ok=True)
    fetch.run("start")
    assert fetch.wait(lambda: (found := summary(fetch)).queue_counted and found).backlog > 110


@only_files
def test_a_count_does_not_keep_an_unwanted_queue_from_expiring(source, amqp, tmp_path):
    fetch = subscriber(source, amqp, tmp_path / "in", "expire 1h")
    put(source.root, "f")
    poller(source, amqp).run("once")
    assert " 0+ " in fetch.run("status", expect=3).stdout


@only_files
def test_a_file_that_another_process_never_lets_go_is_failing(source, local, tmp_path):
    fetch = subscriber(source, local, tmp_path / "in", QUICK, "mirror off")
    put(source.root, "f")
    poller(source, local).run("once")
    (tmp_path / "in").mkdir(exist_ok=True)
    with open(temporary_path(f"{tmp_path}/in/f", Settings().inflight), "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        fetch.run("start")
        becomes(fetch, "failing", "none of them moves")
        fetch.wait(lambda: summary(fetch).backlog == 1)
        becomes(fetch, "failing", "/in/f is locked by another process")
    assert becomes(fetch, "ok").files_total == 1


@only_files
def test_slow_work_and_a_quiet_feed_raise_no_alarm(source, local, plugin, alerts, tmp_path):
    """Each lasts for twice `stall_after`: one download, one step, and a batch of calls of each hook."""
    slow = subscriber(source, local, tmp_path / "a", plugin(), QUICK, "kbytes_ps 256", "reject .*small.*", "accept .*")
    (tmp_path / "calls.py").write_text(
        "import time\ndef on_file(parent):\n    time.sleep(0.4)\n    return True\non_message = on_file\n"
    )
    calls = subscriber(source, local, tmp_path / "b", plugin(), f"plugin {tmp_path}/calls.py", QUICK, name="calls")
    steps = "steps: [{name: long, run: [sleep, '4']}]"
    work = Program("work", "stage", "stall_after: 2s", f"plugin: {tmp_path}/plugin.py", steps, suffix=".yaml")
    put(source.root, "large", bytes(1280 << 10))
    for number in range(10):
        put(source.root, f"small{number}")
    feed = poller(source, local, plugin(), QUICK)
    work.run("add", "long")
    run("sr", "start")
    feed.wait(lambda: (summary(slow).files_total, summary(calls).files_total, summary(work).backlog) == (1, 11, 0))
    run("sr", "stop")
    assert alerts() == []
    run("sr", "status", expect=3)


@only_files
def test_a_standby_is_not_late_and_forgets_the_troubles_of_its_passes(source, local):
    feed = poller(source, local, "expect every 0.1s", "directory /nowhere", "accept .*")
    feed.run("once", expect=1)
    feed.add("vip 192.0.2.1")  # only ever compared with this host's own addresses
    feed.run("start")
    feed.wait(lambda: summary(feed).role == "standby")
    assert becomes(feed, "ok").troubles == []


def test_a_jump_of_the_clock_raises_no_alarm_and_brings_a_pass(feed, plugin, alerts, tmp_path):
    """As when a laptop wakes: the wall clock has gone on, and the monotonic one has not."""
    jump = f"real = time.time; time.time = lambda: real() + 86400 * os.path.exists('{tmp_path}/jump')"
    feed.add(plugin("on_start", jump), QUICK, "sleep 1h", "expect every 2h")
    feed.run("start")
    before = feed.wait(lambda: summary(feed).good_pass_at)
    (tmp_path / "jump").touch()
    feed.run("resume")  # which only wakes it
    feed.wait(lambda: summary(feed).good_pass_at > before + 86000)
    assert summary(feed).health == "ok"
    feed.run("stop")
    assert alerts() == []


@only_files
def test_a_job_that_was_set_aside_is_failing_until_it_succeeds(source, local, plugin, alerts, tmp_path):
    body = f"assert 'bad' not in parent.msg.new_file or os.path.exists('{tmp_path}/go')"
    fetch = subscriber(source, local, tmp_path / "in", plugin("on_message", body), "retry_ttl 0")
    feed = poller(source, local, "settle 0")
    put(source.root, "bad")
    feed.run("once")
    fetch.run("start")
    becomes(fetch, "failing", "set aside")
    put(source.root, "good")
    feed.run("once")
    fetch.run("retry")
    fetch.wait(lambda: (summary(fetch).files_total, summary(fetch).failed) == (1, 1))
    fetch.run("status", expect=1)
    assert alerts() == ["failing"]
    fetch.run("drop", "--failed")
    fetch.wait(lambda: alerts() == ["failing", "recovered"])
    fetch.run("status")


def test_a_retry_of_a_step_is_no_recovery(plugin, alerts, tmp_path):
    plugin()
    step = f"[sh, -c, 'test -e {tmp_path}/again || exit 1; until test -e {tmp_path}/go; do sleep 0.05; done']"
    steps = f"steps: [{{name: a, retries: 0, run: {step}}}]"
    work = Program("work", "stage", f"plugin: {tmp_path}/plugin.py", steps, suffix=".yaml")
    work.run("add", "a")
    work.run("start")
    becomes(work, "failing", "failed")
    (tmp_path / "again").touch()
    work.run("retry")
    becomes(work, "failing", "have not succeeded yet")
    assert alerts() == ["failing"]
    (tmp_path / "go").touch()
    work.wait(lambda: alerts() == ["failing", "recovered"])


@pytest.mark.parametrize(("jobs", "patience"), [(3, "1h"), (1, "2s")])
def test_a_step_whose_jobs_all_wait_to_retry_is_failing(jobs, patience):
    steps = "steps: [{name: good, run: ['true']}, {name: bad, retry_delay: 1h, run: ['false']}]"
    work = Program("work", "stage", f"stall_after: {patience}", steps, suffix=".yaml")
    for step in ["bad"] * jobs + ["good"]:
        work.run("add", step)
    work.run("start")
    found = becomes(work, "failing", "no job of bad gets done")
    assert found.waiting_since is not None
    work.run("drop", *range(1, jobs + 1))
    becomes(work, "ok")


def test_a_step_that_never_ends_is_failing_though_others_get_done():
    steps = "steps: [{name: hung, run: [sleep, '1000']}, {name: good, run: [sleep, '0.1']}]"
    work = Program("work", "stage", "stall_after: 0.3s", "workers: 2", steps, suffix=".yaml")
    work.run("add", "hung")
    work.run("start", expect=None)
    work.wait(lambda: add_job("stage", "good") and "hung does not end" in str(summary(work).troubles))


@only_files
def test_monitoring_tells_of_a_dead_subscriber_and_its_queue(source, local, tmp_path):
    fetch, feed = subscriber(source, local, tmp_path / "in"), poller(source, local, "sleep 0.1", "settle 0")
    run("sr", "start")
    address = f"127.0.0.1:{free_port()}"
    with Daemon([program("sr_poll"), "web", "--listen", address], tmp_path / "web.log") as web:
        wait_until(lambda: "serving" in web.output(), 60, web.output)
        assert requests.get(f"http://{address}/healthz").status_code == 200
        worker = psutil.Process(worker_of(fetch))
        os.kill(summary(fetch).pid, signal.SIGKILL)
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        put(source.root, "f")
        labels = '{config="fetch",feed="",program="sr_subscribe"}'
        feed.wait(lambda: f"sr_poll_queue_depth{labels} 1.0" in requests.get(f"http://{address}/metrics").text)
        metrics = dict(line.rsplit(" ", 1) for line in requests.get(f"http://{address}/metrics").text.splitlines())
        assert float(metrics[f"sr_poll_oldest_waiting_seconds{labels}"]) > 0
        assert requests.get(f"http://{address}/healthz").status_code == 503


@only_files
@pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)
def test_the_lost_queue_of_a_stopped_subscriber_is_failing(source, broker, tmp_path):
    fetch, feed = subscriber(source, broker, tmp_path / "in"), poller(source, broker)
    broker.connect().delete_queue(f"{broker.queue}.fetch", force=True)
    feed.run("once")
    assert "replay NAME --missing" in fetch.run("status", expect=1).stdout
    fetch.run("cleanup")
    fetch.run("status", expect=3)


def test_files_that_wait_for_a_stopped_stage_are_counted_and_told(tmp_path):
    put(tmp_path, "out/finished.nc")
    put(tmp_path, "in/north/late.nc")
    first = Program("work", "first", f"watch: [{tmp_path}/in]", f"move_to: {tmp_path}/out", "settle: 0", suffix=".yaml")
    lines = [
        f"watch: [{tmp_path}/out]",
        "settle: 0",
        "stall_after: 1s",
        "steps: [{name: a, files: [.*nc], run: ['true']}]",
    ]
    second = Program("work", "second", *lines, suffix=".yaml")
    second.run("start", expect=None)
    second.wait(lambda: summary(second).files_total == 1)
    second.run("stop")
    put(tmp_path, "out/unwanted.txt")
    assert (summary(second).health, summary(second).backlog) == ("stopped", 0)
    first.run("once")
    assert becomes(second, "failing", "work waits, and it is not running").backlog == 1
    told = run("sr", "why", "late.nc").stdout
    assert ": pending\n" in told and "waits in its watched directory; but work/second is not running" in told
    second.run("once")
    assert (summary(second).health, summary(second).backlog) == ("stopped", 0)
    assert ": done\n" in run("sr", "why", "late.nc").stdout


def test_a_file_is_not_done_while_a_stage_that_has_never_run_or_that_runs_has_yet_to_take_it(tmp_path):
    put(tmp_path, "in/f")
    first = Program("work", "first", f"watch: [{tmp_path}/in]", f"move_to: {tmp_path}/out", "settle: 0", suffix=".yaml")
    steps = "steps: [{name: a, run: ['true']}]"
    second = Program("work", "second", f"watch: [{tmp_path}/out]", "settle: 1h", steps, suffix=".yaml")
    first.run("once")
    assert ": pending\n" in run("sr", "why", "f").stdout
    with open(tmp_path / "out/f", "a"):
        second.run("start")
        assert "=> work/second: waits in its watched directory\n" in run("sr", "why", "f").stdout


@only_files
def test_a_file_that_is_postponed_for_ever_is_failing(source, local, plugin, tmp_path):
    body = f"if not os.path.exists('{tmp_path}/go'): return parent.postpone(0.1)"
    fetch = subscriber(source, local, tmp_path / "in", plugin("on_message", body), "stall_after 0.2s")
    put(source.root, "f")
    poller(source, local).run("once")
    fetch.run("start", expect=None)
    becomes(fetch, "failing", "again and again")
    (tmp_path / "go").touch()
    fetch.wait(lambda: (found := summary(fetch)).files_total == 1 and found.health == "ok")
