"""Troubles, and the alerts and mail that tell of them."""

from contextlib import closing, contextmanager, suppress

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.errors import Error, StateError
from sr_poll.runtime import notifier
from sr_poll.runtime.health import STATE, Health
from sr_poll.store.database import Database
from sr_poll.store.journal import Journal, unwritable_mark
from sr_poll.store.notifications import Notifications, channels
from tests.rig.mail import MailServer
from tests.rig.processes import free_port, wait_until

OPS = "ops@example.org"


@contextmanager
def running(config, on_alert=None):
    with Database(config.state_file) as database, closing(Health(config, database, Credentials(), on_alert)) as health:
        health.notifier.resume()
        yield health, database


def states(alerts):
    return [alert["state"] for alert in alerts]


def refuse(alert):
    raise Error("away")


def test_each_change_of_state_alerts_once_and_in_order(config):
    alerts = []
    with running(config(), alerts.append) as (health, database):
        health.late("expect", "no file")
        health.failing("pass", "refused")
        health.failing("pass", "refused again")
        assert [trouble.text for trouble in Journal(database).troubles()] == ["refused again", "no file"]
        for topic in ("pass", "pass", "expect"):
            health.fine(topic)
    assert states(alerts) == ["late", "failing", "late", "recovered"]
    assert alerts[1]["reasons"] == ["refused", "no file"]


def test_instances_share_their_alerts(config):
    alerts = []
    with running(config(), alerts.append) as (first, _), running(config(), alerts.append) as (second, _):
        for _ in range(10):
            first.failing("pass", "refused")
            second.failing("pass", "refused")
            second.fine("pass")
    assert states(alerts) == ["failing", "recovered"] * 10


def test_an_alert_is_sent_only_if_its_transaction_commits(config):
    alerts = []
    with running(config(), alerts.append) as (health, database):
        with suppress(StateError), database.transaction():
            health.failing("pass", "undone")
            raise StateError
        with database.transaction():
            health.failing("pass", "kept")
    assert [alert["reasons"] for alert in alerts] == [["kept"]]


def test_an_alert_outlasts_a_restart_and_a_dead_channel_delays_no_other(config):
    port, alerts = free_port(), []
    feed = config(f"smtp smtp://127.0.0.1:{port}", f"alert_email {OPS}")
    with running(feed, alerts.append) as (health, _):
        health.failing("pass", "refused")
        health.fine("pass")
        wait_until(lambda: len(alerts) == 2)
    with MailServer(port) as server:
        for _ in range(2):
            with running(feed, alerts.append):
                pass
    assert [mail["Subject"].split()[-1] for mail in server.mails] == states(alerts) == ["failing", "recovered"]


def test_a_greylisted_recipient_gets_the_alerts_later_and_the_other_only_once(config):
    with MailServer() as server:
        feed = config(f"smtp {server.url}", f"alert_email {(late := 'late@example.org')} {OPS}")
        server.greylisted.add(late)
        with running(feed) as (health, _):
            health.failing("pass", "refused")
            health.fine("pass")
            wait_until(lambda: server.recipients == [OPS, OPS])
        with running(feed) as (_, database):
            wait_until(lambda: any(late in each.text and "451" in each.text for each in Journal(database).troubles()))
            server.greylisted.clear()
            wait_until(lambda: not Journal(database).troubles())
    assert server.recipients == [OPS, OPS, late, late]
    assert [mail["Subject"].split()[-1] for mail in server.mails] == ["failing", "recovered"] * 2


def test_an_address_that_is_no_longer_written_is_no_trouble(config):
    with MailServer() as server:
        with running(config(f"smtp {server.url}", "alert_email nobody@example.org")) as (health, database):
            health.failing("pass", "refused")
            health.fine("pass")
            wait_until(Journal(database).troubles)
        with running(config(f"smtp {server.url}", f"alert_email {OPS}")) as (_, database):
            assert not Journal(database).troubles() and not channels(database)


@pytest.mark.parametrize(("life", "kept"), [(3600, ["failing", "recovered"]), (0, ["recovered"])])
def test_an_alert_that_keeps_failing_is_given_up_in_the_end_unless_it_is_the_latest(config, monkeypatch, life, kept):
    monkeypatch.setattr(notifier, "ALERT_LIFE", life)
    with running(config(), refuse) as (health, _):
        health.failing("pass", "refused")
        health.fine("pass")
    alerts = []
    with running(config(), alerts.append):
        pass
    assert states(alerts) == kept


def test_an_unwritable_state_alerts_once_and_repeats_no_earlier_alert(config):
    feed, alerts = config(), []
    with running(feed, refuse) as (health, _):
        health.late("expect", "no file")
    with Database(feed.state_file) as database, closing(Health(feed, database, Credentials(), alerts.append)) as health:
        database.execute("PRAGMA query_only = ON")
        for _ in range(3):
            health.passed()
            health.fine(STATE)
        wait_until(lambda: len(alerts) == 2)
        assert unwritable_mark(feed.state_file).exists()
        database.execute("PRAGMA query_only = OFF")
        health.fine("expect")
        health.fine(STATE)
    assert states(alerts) == ["late", "failing", "recovered"]
    assert "cannot use the state file" in alerts[1]["text"]
    assert not unwritable_mark(feed.state_file).exists()


def test_mail_outlasts_an_absent_server_a_restart_and_a_bad_address(config, caplog, monkeypatch):
    port = free_port()
    feed = config(f"smtp smtp://127.0.0.1:{port}")
    with running(feed) as (health, database), database.transaction():
        for number in range(150):
            health.notifier.mail(["nobody@example.org", OPS], f"file {number} failed", "why")
    caplog.clear()
    monkeypatch.setattr(notifier, "GATHER", 0)
    with running(feed) as (_, database):
        wait_until(lambda: "kept for another try" in caplog.text)
        queue = Notifications(database, "email")
        with MailServer(port) as server:
            wait_until(lambda: [recipient for recipient, *_ in queue.waiting()] == ["nobody@example.org"])
    (mail,) = server.mails
    assert mail["Subject"] == "sr_poll feed: file 0 failed (and 149 more)"
    assert "file 99 failed" in mail.get_content() and "And 50 more" in mail.get_content()
