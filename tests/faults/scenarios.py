"""Which faults strike which chain. The suite runs SHORT, and the soak runs LONG too."""

from typing import NamedTuple

from tests.faults import broker_faults as broker
from tests.faults import distribution, kills
from tests.faults import local_faults as local
from tests.faults import plugin_faults as plugin
from tests.faults import source_faults as source
from tests.faults.chain import SHIM


class Scenario(NamedTuple):
    source: str
    broker: str
    faults: tuple
    options: dict  # of the Chain


def on(source, broker, *faults, **options):
    return Scenario(source, broker, faults, options)


THROTTLED = "kbytes_ps 2048"
IMPATIENT = {"meddled": True, "poll": "timeout 2", "fetch": "timeout 2"}
BAD_PLUGIN = f"plugin {SHIM}/bad_on_cue.py\nplugin_timeout 3"
FAILOVER = {"pollers": 2, "poll": "failover on", "wired": True}

SHORT = {
    "kills": on("sftp", "amqp", kills.poller_killed, kills.subscriber_killed, fetch="instances 2"),
    "burst": on("http", "amqp", kills.poller_killed_in_a_burst, poll="sleep 1", wired=True, delay=0.4),
    "relay": on("http", "amqp", kills.relay_killed, relay=True),
    "distribution": on(
        "sftp", "amqp", distribution.watch_killed, distribution.winnow_killed, distribution.sender_killed, send=""
    ),
    "upload": on("sftp", "amqp", distribution.sender_killed_in_a_large_upload, send=THROTTLED, rate=3),
    "shared_queue": on("http", "amqp", kills.one_subscriber_dies, subscribers=2, fetch="queue_type quorum"),
    "resume": on("http", "amqp", kills.killed_in_a_large_download, fetch=THROTTLED, rate=3),
    "parked": on(
        "http", "amqp", kills.killed_with_a_parked_download, fetch=f"{THROTTLED}\nplugin {SHIM}/park_soon.py", rate=3
    ),
    "network": on("http", "amqp", broker.cut, broker.black_hole, broker.first_url_dies, wired=True),
    "refusals": on("http", "amqp", broker.memory_alarm, broker.nack, broker.restart),
    "deletions": on("http", "amqp", broker.exchange_deleted, broker.queue_deleted, broker.full_queue_deleted),
    "mqtt": on("http", "mqtt", kills.poller_killed, kills.subscriber_killed, broker.cut, broker.restart, wired=True),
    "web": on("http", "amqp", source.trickles, source.cuts, source.answers_429, **IMPATIENT),
    "ftp": on("mlsd", "amqp", source.answers_421, source.wrong_password, **IMPATIENT),
    "rewrites": on(
        "sftp", "amqp", source.replaced_midway, local.one_path_rewritten, fetch=f"{THROTTLED}\ninstances 3", rate=3
    ),
    "disk": on("http", "amqp", local.poller_cannot_write, local.subscriber_cannot_write, local.unwritable_directory),
    "plugins": on("http", "amqp", plugin.hangs, plugin.crashes, fetch=BAD_PLUGIN),
    "machine": on("http", "amqp", local.leftovers, local.clock_steps, meddled=True),
}
LONG = {
    "failover": on("http", "amqp", kills.active_poller_killed, kills.active_poller_cut_off, **FAILOVER),
    "failover_burst": on("http", "amqp", kills.active_poller_killed_in_a_burst, delay=0.4, **FAILOVER),
    "mqtt_burst": on("http", "mqtt", kills.poller_killed_in_a_burst, poll="sleep 1", wired=True, delay=0.02),
    "downloads": on("sftp", "amqp", kills.subscriber_killed_in_a_burst),
    "outages": on("http", "amqp", broker.long_cut, broker.crash, wired=True),
    "mqtt_silence": on("http", "mqtt", broker.black_hole, wired=True),
    "slow": on("http", "amqp", broker.slow_download, fetch=THROTTLED, wired=True, rate=3),
    "web_silence": on("http", "amqp", source.hangs, **IMPATIENT),
    "web_away": on("http", "amqp", source.down, source.answers_503, **IMPATIENT),
    "sftp_stages": on("sftp", "amqp", source.down, source.hangs, source.trickles, source.cuts, **IMPATIENT),
    "ftp_stages": on("mlsd", "amqp", source.down, source.hangs, source.cuts, **IMPATIENT),
    "web_rewrite": on("http", "amqp", source.replaced_midway, fetch=THROTTLED, rate=3),
    "ftp_rewrite": on("ftp", "amqp", source.replaced_midway, fetch=THROTTLED, rate=3),
}
AS_ROOT = {
    "tmpfs": on(
        "http", "amqp", local.download_disk_full, local.subscriber_state_disk_full, local.poller_state_disk_full
    ),
}
