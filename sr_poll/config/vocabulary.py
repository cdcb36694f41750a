"""Option names: ours in any spelling, and those of Sarracenia that we pass over or refuse."""

from collections.abc import Iterable

from sr_poll.config.settings import TABLE, Setting

_IGNORED_SWITCHES = """
    auto_delete cache_stat force_polling inline inplace poll_without_vip post_on_start pump pump_flag pwv realpath
    realpath_filter realpath_post recompute_chksum reconnect report_daemons retry retry_mode statehost use_amqplib
    use_pika users xattr_disable
    logMessageDump logMetrics logStdout messageDebugDump retryEmptyBeforeExit sourceFromMessage
"""
_IGNORED_VALUES = """
    admin at attempts batch blocksize bufsize cache_basis chmod_log cluster_aliases default_log_mode do_put do_send
    gateway_for inline_encoding inline_max interface logrotate_interval lri max_queue_size on_watch parts
    sanity_log_dead suppress_duplicates_basis tls_rigor tls_rigour windows_run
    accelThreshold inlineByteMax logEvents logFormat messageRateMax messageRateMin nodupe_basis permLog
"""
IGNORED = sorted((_IGNORED_SWITCHES + _IGNORED_VALUES).split())
REFUSED = {
    "flowMain": "the folder of a config chooses its program; move it to poll/, subscribe/ or sarra/",
    "on_data do_task": "this hook is not offered; use do_download or on_file",
    "exchange_split": "it is not offered; write an `exchange` and a `subtopic` line for each exchange",
    "remote_config_url remote_config": "configs are not fetched from the network; copy the file here",
    "varTimeOffset": "it is not offered; put the offset in each pattern, as in ${YYYYMMDD-5m}",
    "scheduled_hour scheduled_minute scheduled_time": "it is not offered; write `schedule` with five cron fields",
    "messageCountMax": "it is not offered; use the `once` action",
    "messageAgeMax": "it is not offered; use `on_message msg_skip_old`",
    "save restore restore_to_queue save_file": "it is not offered; messages wait in the queue, and see `replay`",
}


def _key(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_SETTINGS = {_key(name): setting for setting in TABLE for name in (setting.name, *setting.synonyms)}
_IS_SWITCH = {_key(name): name in _IGNORED_SWITCHES.split() for name in IGNORED}
_REFUSALS = {_key(name): reason for names, reason in REFUSED.items() for name in names.split()}


def find(name: str) -> Setting | None:
    """Case, hyphens and underscores make no difference, so that `post_baseUrl` is `post_base_url`."""
    return _SETTINGS.get(_key(name))


def is_ignored_switch(name: str) -> bool:
    return _IS_SWITCH.get(_key(name), False)


def refusal(name: str, value: str) -> str | None:
    """Why an option of Sarracenia cannot be honoured."""
    if _key(name) == "parts" and value.strip()[:1] not in ("0", "1"):
        return "partitioned files are not supported; remove the line, and files travel whole"
    return _REFUSALS.get(_key(name))


def is_sarracenias(name: str) -> bool:
    return _key(name) in _IS_SWITCH or _key(name) in _REFUSALS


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
