"""Option names: ours in any spelling, and those of Sarracenia that we pass over or refuse."""

from collections.abc import Iterable

from sr_poll.config.settings import TABLE, Setting
from sr_poll.config.values import BOOLEANS

# Each with the reason. A name that ends in `?` is a switch.
IGNORED = {
    """
    admin amqp_consumer? at attempts auto_delete? bufsize cache_stat? cluster_aliases flowMain
    gateway_for httpsSafeQuote inplace? interface max_queue_size nofsetstat? parts
    poll_without_vip? pump? pump_flag? pwv? randomize? realpath_filter?
    recompute_chksum? reconnect? report_daemons? retry? retryEmptyBeforeExit? retry_mode? retry_refilter?
    set_passwords? use_amqplib? use_pika? users? v2compatRenameDoublePost? windows_run wololo? xattr_disable?
    """: "",
    "accelThreshold accel_cp_threshold accel_scp_threshold accel_wget_threshold accelCpCommand accelScpCommand "
    "accelWgetCommand download_cp_command": "no other program is needed to download fast",
    "batch": "it only limits the worklists of callbacks",
    "blocksize": "files travel whole",
    "inline? inl? content? inlineOnly? inline_encoding content_encoding inline_max inlineByteMax content_max imx": (
        "no file is put into its announcement, so subscribers fetch each one"
    ),
    "logDir logEvents logFormat logDuplicates? logJson? logMessageDump? logMetrics? logStdout? messageDebugDump? "
    "logrotate_interval lri metrics_writeInterval": "the log has its own place and form; see `log` and `loglevel`",
    "chmod_log default_log_mode permLog": "the log is in a directory that only its owner can enter",
    "sanity_log_dead messageRateMin runStateThreshold_cpuSlow runStateThreshold_disconnected runStateThreshold_hung "
    "runStateThreshold_idle runStateThreshold_lag runStateThreshold_reject runStateThreshold_retry "
    "runStateThreshold_slow": "`status` has tests of its own; see also `expect`",
    "MemoryMax MemoryBaseLineFile MemoryMultiplier hb_memory_max hb_memory_baseline_file hb_memory_multiplier": (
        "workers are not restarted for their size; to cap memory, give the systemd unit a MemoryMax="
    ),
    "nodupe_driver retry_driver nodupe_redis_serverurl nodupe_redis_keybase redisqueue_serverurl": (
        "duplicates and retries are kept in this host's state"
    ),
    "statehost?": "where hosts share a home, give each an XDG_STATE_HOME of its own",
    "tls_rigor tls_rigour": "certificates are always verified; see `ca_file` and the `trust` action",
    "httpUserAgent": "to send another, write `header=User-Agent:NAME` in credentials.conf",
    "clean_session? max_inflight_messages max_queued_messages qos receiveMaximum": (
        "MQTT sessions are kept, with QoS 1, and `prefetch` limits what is in flight"
    ),
}
REFUSED = {
    "on_data do_task": "this hook is not offered; use do_download or on_file",
    "import": "sr3's transfer protocols do not run here; use a callback with `download`",
    "remote_config_url remote_config": "configs are not fetched from the network; copy the file here",
    "amqp_queue_args": "queues are made with our own arguments; set these in a policy on the broker",
    "dry_run? simulate? simulation?": "this would really run; use the `plan` action, or `download off`",
    "save? restore? restore_to_queue save_file": "it is not offered; messages wait in the queue, and see `replay`",
}


def names_of(key: str) -> list[str]:
    """Of one of those tables."""
    return key.replace("?", "").split()


def _key(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_SETTINGS = {_key(name): setting for setting in TABLE for name in (setting.name, *setting.synonyms)}
_SWITCHES = {_key(name[:-1]) for names in (*IGNORED, *REFUSED) for name in names.split() if name.endswith("?")}
_IGNORED = {_key(name): reason for names, reason in IGNORED.items() for name in names_of(names)}
_REFUSALS = {_key(name): reason for names, reason in REFUSED.items() for name in names_of(names)}


def find(name: str) -> Setting | None:
    """Case, hyphens and underscores make no difference, so that `post_baseUrl` is `post_base_url`."""
    return _SETTINGS.get(_key(name))


def is_ignored_switch(name: str) -> bool:
    return _key(name) in _SWITCHES


def is_flow_main(name: str) -> bool:
    return _key(name) == "flowmain"


def refusal(name: str, value: str, program: str) -> str | None:
    """Why an option of Sarracenia cannot be honoured."""
    if _key(name) == "parts" and value.strip()[:1] not in ("0", "1"):
        return "partitioned files are not supported; remove the line, and files travel whole"
    if is_flow_main(name) and value != program:
        return "the folder of a config chooses its program, and only in flow/ may this name one of ours"
    is_off = is_ignored_switch(name) and BOOLEANS.get(value.lower()) is False
    return None if is_off else _REFUSALS.get(_key(name))


def why_ignored(name: str, program: str) -> str:
    if reason := _IGNORED.get(_key(name)):
        return f"{name} is ignored: {reason}"
    return f"{name} has no bearing on sr_{program}, and is ignored"


def is_sarracenias(name: str) -> bool:
    return _key(name) in _IGNORED or _key(name) in _REFUSALS


def closest(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    from difflib import get_close_matches

    by_key = {_key(each): each for each in known}
    swapped = [key for key in by_key if sorted(key) == sorted(_key(name))]  # difflib rates these low in a short name
    return next((by_key[key] for key in get_close_matches(_key(name), by_key, 1, cutoff) + swapped), None)


def _closest_option(name: str, program: str, cutoff: float = 0.7) -> str | None:
    ours = (setting for setting in TABLE if program in setting.programs)
    return closest(name, (each for setting in ours for each in (setting.name, *setting.synonyms) if each[2:]), cutoff)


def is_slip(name: str, program: str) -> bool:
    """Whether the name is so near to an option's that it is hardly meant as another."""
    return _closest_option(name, program, 0.8) is not None


def unknown_option(name: str, program: str) -> str:
    guess = _closest_option(name, program)
    advice = f"did you mean '{guess}'?" if guess else f"see sr_{program} --help, or load the plugin that reads it"
    return f"unknown option '{name}'; {advice}"
