"""The one table of settings. The .conf and YAML readers, the flags, --help and the reference page come from it."""

# ruff: noqa: E501

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from sr_poll.config import sr3_words as words
from sr_poll.config import values as v
from sr_poll.config.dialects import DIALECTS, SR3, V2
from sr_poll.config.programs import (
    ALL,
    BROKER_USERS,
    CONSUMERS,
    DELIVERERS,
    DOWNLOADERS,
    FILE_HANDLERS,
    FINDERS,
    POLLERS,
    POSTERS,
    PROCESSORS,
    PROGRAMS,
    RELAYS,
    SCANNERS,
    SENDERS,
    SERVER_USERS,
    SUBSCRIBERS,
    WATCHERS,
    WINNOWS,
)


class Meaning(NamedTuple):
    """How a setting differs in a dialect, for some programs."""

    dialect: str
    within: tuple[str, ...]
    changes: Mapping[str, Any]  # to the fields of Setting


class Setting(NamedTuple):
    name: str
    default: str  # as a config would write it; empty when there is none
    parse: Callable[[str], Any]
    programs: tuple[str, ...]
    help: str
    synonyms: tuple[str, ...] = ()
    repeats: bool = False  # each line adds to the earlier ones
    optional: bool = False  # `none` unsets it
    sets: str = ""  # the setting that this one is another way to write
    for_sites: bool = False  # it bears on how a source is reached or read
    reword: Callable[[str], str] | None = None  # puts a dialect's value into our words
    shared: bool = True  # default.conf and its kin may set it
    meanings: tuple[Meaning, ...] = ()

    @property
    def is_flag(self) -> bool:
        return self.parse.__name__ in ("boolean", "switch")

    def within(self, program: str, dialect: str) -> "Setting":
        """With the default and the meaning that it has there."""
        changes: dict[str, Any] = {"default": PROGRAMS[program].defaults.get(self.name, self.default)}
        changes["reword"] = _REWORDED[dialect].get(self.parse)
        for meaning in self.meanings:
            if meaning.dialect == dialect and program in meaning.within:
                changes |= meaning.changes
        return self._replace(**changes)


# How all values of a type are written.
_REWORDED: Mapping[str, Mapping[Callable[[str], Any], Callable[[str], str]]] = {
    V2.name: {},
    SR3.name: {
        **dict.fromkeys((v.duration, v.positive_duration, v.time_limit, v.duration_or_switch), words.duration),
        **dict.fromkeys((v.count, v.positive_count, v.size, v.size_in_kibibytes, v.rate), words.amount),
        **dict.fromkeys((v.word, v.path, v.url), words.none_if_off),
        v.boolean: words.boolean,
        v.broker_urls: words.broker,
        v.checksum: words.checksum,
        v.count_or_regex: words.strip,
    },
}


def _always(within: tuple[str, ...], /, **changes: Any) -> tuple[Meaning, ...]:
    return tuple(Meaning(dialect, within, changes) for dialect in DIALECTS)


def _sr3(within: tuple[str, ...] = ALL, /, **changes: Any) -> tuple[Meaning, ...]:
    return (Meaning(SR3.name, within, changes),)


_GATHERING = _sr3(CONSUMERS, programs=CONSUMERS)  # for a callback's `gather`


def _declare(name: str, default: str | None, parse: Callable[[str], Any], programs: tuple[str, ...], help: str, synonyms: str = "", **traits: Any) -> Setting:  # fmt: skip
    return Setting(name, default or "", parse, programs, help, tuple(synonyms.split()), optional=default is None, **traits)  # fmt: skip


def _setting(default: str | None, parse: Callable[[str], Any], *details: Any, **traits: Any) -> Any:
    """A default of None makes the setting optional. An empty one is worked out when the config is loaded."""
    value: object = None if default is None else parse(default) if default else ""
    if traits.get("repeats") or parse is v.broker_urls:
        value = ()
    may_hold_secret = parse in (v.url, v.web_url, v.mail_url, v.broker_urls)
    declaration = _declare("", default, parse, *details, **traits)
    return field(default=value, repr=not may_hold_secret, metadata={"setting": declaration})


# fmt: off
@dataclass(frozen=True)
class Settings:
    """The value of each. Without this line, `dataclass` would spend a while at every start to write one."""

    # All programs
    dialect: str = _setting("v2", v.choice(*DIALECTS), ALL, "Whose defaults and meanings the config has: `v2`, or `sr3`, which a config under `~/.config/sr3/` has unless written.")
    timeout: float = _setting("60s", v.positive_duration, ALL, "Deadline of each network call. In sr_work, if written, also the default `timeout` of steps.", for_sites=True, meanings=_sr3(default="5m", reword=words.timeout))
    stall_after: float = _setting("5m", v.positive_duration, ALL, "How long work may wait without moving, or one call of a plugin may last, before `status` fails.")
    plugin_timeout: float = _setting("10m", v.positive_duration, ALL, "Deadline of each call of a plugin. One that polls or transfers has six times that, from its last progress.")
    plugin_wait: float = _setting("30s", v.duration, CONSUMERS, "How long other files wait for one call of a plugin. Then their calls run beside it. 0: they wait for its end.")
    heartbeat: float = _setting("5m", v.positive_duration, ALL, "Time between calls of the `on_heartbeat` hooks.", "housekeeping")
    loglevel: str = _setting("info", v.choice("debug", "info", "warning", "error", "critical", "none", warn="warning", notset="debug"), ALL, "One of `debug`, `info`, `warning`, `error`, `critical`, `none`.", "ll")
    log: str | None = _setting(None, v.path, ALL, "The log file, in place of the one in the state directory.", "l")
    logrotate: int = _setting("5", v.days, ALL, "How many old logs are kept.", "logdays lr ld logRotateCount")
    log_reject: bool = _setting("off", v.boolean, BROKER_USERS, "Log each file that is not taken, with the reason.")
    history: float = _setting("7d", v.duration, ALL, "How long a file is remembered once it is gone or finished.")
    smtp: str | None = _setting(None, v.mail_url, ALL, "The mail server, as `smtp://` or `smtps://user@host`. Its password goes in credentials.conf.")
    mail_from: str | None = _setting(None, v.sender, ALL, "The sender of mail.")
    alert_email: tuple[str, ...] = _setting("", v.addresses, ALL, "Who gets mail when something fails, is late or recovers.", repeats=True)
    alert_url: str | None = _setting(None, v.web_url, ALL, "A webhook that is sent the same alerts as JSON.")
    ca_file: str | None = _setting(None, v.path, ALL, "The certificate of a private authority to trust.", for_sites=True)
    instances: int = _setting("1", v.positive_count, CONSUMERS, "Worker processes that share the queue.", "i instance")
    vip: str | None = _setting(None, v.word, SCANNERS + CONSUMERS, "Stand by unless this host has this address.")
    # Reaching sources
    max_connections: int | None = _setting(None, v.positive_count, SERVER_USERS, "Most connections to one host, and most HTTP requests in flight. The default [depends on the protocol](sources.md#going-easy-on-a-server).", for_sites=True)
    max_requests_per_minute: int = _setting("0", v.count, SERVER_USERS, "Most requests to one host in a minute; 0 for no limit.", for_sites=True)
    message_rate_max: float = _setting("0", v.rate, BROKER_USERS, "Most files announced, or accepted by one instance, in a second; 0 for no limit.")
    message_count_max: int = _setting("0", v.count, BROKER_USERS, "Stop after this many files are announced, or accepted by one instance; 0 for no limit.")
    encoding: str = _setting("utf-8", v.encoding, SERVER_USERS, "The encoding of the server's file names.", for_sites=True)
    timezone: str = _setting("UTC", v.timezone, SERVER_USERS, "The zone of listing times that name none.", "destination_timezone", for_sites=True)
    ls_file_index: int = _setting("-1", v.integer, POLLERS, "The word of a LIST line, from 0, at which the name starts; -1 finds it.", for_sites=True)
    index_page: str | None = _setting(None, v.word, POLLERS, "On the web, the page that lists each directory, such as `catalog.html`, where the directory's own address does not.", for_sites=True)
    kbytes_ps: float = _setting("0", v.kibibytes, DELIVERERS, "Most KiB transferred in a second; 0 for no limit.", for_sites=True)
    base_dir: str | None = _setting(None, v.path, BROKER_USERS, "The directory beneath which a subscriber may read `file:` URLs, and whose files a sender may send.", "bd")
    # Announcing. For a poller, `broker` and `exchange` are folded into these; post_exchange is always resolved.
    post_broker: tuple[str, ...] = _setting("", v.broker_urls, BROKER_USERS, "Where to announce, if not on `broker`. With it, sr_subscribe announces what it downloads, as sr_sarra does.", "pb")
    post_exchange: str = _setting("", v.broker_name, BROKER_USERS, "The exchange to announce on; `xs_USER` unless written.", "pe px", meanings=_sr3(default="", reword=words.empty_if_off))
    post_exchange_split: int = _setting("0", v.count, BROKER_USERS, "Spread announcements over this many exchanges: `NAME00`, `NAME01`...", "pes pxs")
    post_base_url: str | None = _setting(None, v.url, BROKER_USERS, "The base URL to announce. By default a poller's or sender's `destination`, and `file:` for local files. Subscribers need one, except in sr3's dialect.", "pbu post_url url u", meanings=_sr3(CONSUMERS, parse=v.url_template))
    post_base_dir: str | None = _setting(None, v.path, BROKER_USERS, "The directory that `post_base_url` serves. For sr_sarra, the fixed part of `directory` unless written.", "pbd post_document_root pdr document_root dr")
    post_topic_prefix: str = _setting("v02.post", v.topic, BROKER_USERS, "The start of each topic. One that starts with `v03` also chooses that format.", "ptp", meanings=_sr3(reword=words.topic_prefix))
    post_format: str = _setting("v02", v.choice("v02", "v03", "wis2", wis="wis2"), BROKER_USERS, "The message format: `v02`, `v03` or `wis2`.", meanings=_sr3(default="v03"))
    post_topic: str | None = _setting(None, v.topic, BROKER_USERS, "One whole topic for every announcement. `wis2` needs it.")
    topic_copy: bool = _setting("off", v.boolean, CONSUMERS, "Announce a file again under the topic that it came with.")
    leading_slash: bool = _setting("on", v.boolean, BROKER_USERS, "Announced paths start with a slash, which counts for `strip` downstream.", meanings=_sr3(default="off"))
    metadata_id: str | None = _setting(None, v.word, BROKER_USERS, "The discovery metadata record that WIS2 notifications name.")
    sum: str = _setting("0,0", v.checksum, FILE_HANDLERS, "The [checksum](messages.md#checksums) to announce: `0,0`, `0`, `z,d`, `z,s`, `d`, `s`, `n` or `a,TEXT`.", "identity integrity", meanings=_sr3(POLLERS, default="z,s", shared=False) + _sr3(POSTERS, default="s"))
    to: str | None = _setting(None, v.word, BROKER_USERS, "The `to_clusters` header; the broker's host unless written.", "to_clusters")
    source: str | None = _setting(None, v.word, BROKER_USERS, "The `source` header.")
    cluster: str | None = _setting(None, v.word, BROKER_USERS, "The `from_cluster` header.", "from_cluster")
    header: tuple[tuple[str, str | None], ...] = _setting("", v.header, BROKER_USERS, "`NAME=VALUE` adds a header that is absent; `NAME=None` removes one.", "headers", repeats=True)
    outlet: str = _setting("post", v.choice("post", "json", "url"), BROKER_USERS, "`json` or `url` prints announcements, and `post` publishes them.")
    persistent: bool = _setting("on", v.boolean, BROKER_USERS, "Have the broker keep announcements on disk.")
    message_ttl: float | None = _setting(None, v.time_limit, BROKER_USERS, "Have the broker drop a message that has waited this long.", "post_messageAgeMax")
    declare_exchange: bool = _setting("on", v.boolean, BROKER_USERS, "Create the exchange if it is missing.", "exchangeDeclare")
    # Polling
    destination: str = _setting("", v.url, POLLERS + SENDERS, "The server to poll or to send to: an `sftp`, `ftp`, `ftps`, `s3` or `file` URL, or for a poller `http` or `https`.", "pollUrl")
    sleep: float = _setting("60s", v.duration, FINDERS, "Time from one pass to the next. In sr_watch, that of `force_polling`.", meanings=_sr3(POLLERS, default="5m", reword=words.sleep) + _always(POSTERS, parse=v.offset) + _sr3(CONSUMERS, programs=CONSUMERS, default="0", reword=words.pause))
    schedule: str | None = _setting(None, v.cron, POLLERS, "Poll at these times, given as five cron fields in UTC, and not every `sleep`. A `;` separates several.", meanings=_GATHERING)
    chmod: int = _setting("400", v.mode, SERVER_USERS, "A poller takes only entries with all these permission bits. A subscriber or a sender gives files this mode, unless it is 0.", "default_mode dm permDefault", for_sites=True, meanings=_sr3(POLLERS, shared=False) + _sr3(CONSUMERS, sets="chmod_otherwise"))
    recursive: bool = _setting("on", v.boolean, FINDERS, "List subdirectories too.")
    max_depth: int | None = _setting(None, v.count, FINDERS, "How many levels of subdirectories are listed.")
    follow_symlinks: bool = _setting("off", v.boolean, POLLERS, "List linked directories too.", "fs", meanings=_sr3(shared=False))
    prune: tuple[str, ...] = _setting("", v.regex, FINDERS, "Do not list subdirectories that match, nor anything beneath them.", repeats=True)
    settle: float = _setting("2s", v.duration, FINDERS + SENDERS + PROCESSORS, "How long a fresh file must hold still before it is taken.")
    settle_max: float = _setting("15m", v.duration, POLLERS, "Announce a file that never holds still after this long, and one with no fitting `done_file` once it has been still for this long.")
    file_age_min: float = _setting("0", v.duration, FINDERS, "Hold a file back until it is this old.", "nodupe_fileAgeMin", meanings=_sr3(programs=BROKER_USERS))
    file_age_max: float | None = _setting(None, v.time_limit, FINDERS + SENDERS, "Do not take files older than this. A sender also drops those that grow so old while they wait.", "file_time_limit nodupe_fileAgeMax", meanings=_sr3(POLLERS, default="30d", shared=False) + _sr3(CONSUMERS, programs=CONSUMERS))
    done_file: str | None = _setting(None, v.marker_name, POLLERS + SENDERS, "Hold a file back until this one is beside it and no older, as in `${name}.done`. A sender writes it, empty, after each file.")
    linger: float = _setting("1d", v.duration, POLLERS, "How long a dated directory is still listed, less and less often, after its pattern has moved on.")
    announce_deletions: bool = _setting("off", v.boolean, POLLERS, "Announce the removal of a file that two good listings lack, [unless many go at once](mirrors.md#the-guard).")
    drop_box: float = _setting("off", v.duration_or_switch, POLLERS, "Subscribers [take the files away](mirrors.md#drop-boxes), so one that comes back is new, and one that stays this long is announced again; `on` is 5m.")
    failover: bool = _setting("off", v.boolean, POLLERS, "Run this config on several hosts, with one active at a time.")
    # Watching
    post_on_start: bool = _setting("on", v.boolean, WATCHERS, "At the very first start, announce the files that are there already.", "pos", meanings=_sr3(default="off"))
    realpath_post: bool = _setting("off", v.boolean, POSTERS, "Resolve the links in each `path` or named file at the start, and announce the real path.", "realpath")
    force_polling: bool = _setting("off", v.boolean, WATCHERS, "For a network file system, which sends no events: scan every `sleep`, or else every 5 s.", "fp")
    # Subscribing
    broker: tuple[str, ...] = _setting("", v.broker_urls, BROKER_USERS, "An `amqp`, `amqps`, `mqtt` or `mqtts` URL, or several for a cluster; or `local:` for the embedded broker.", "b")
    queue_name: str = _setting("", v.broker_name, CONSUMERS, "The queue. By default each state directory has one of its own; hosts that write the same name share the files.", "queue qn", meanings=_sr3(parse=v.queue_template))
    queue_type: str = _setting("classic", v.choice("classic", "quorum"), BROKER_USERS, "`classic` or `quorum`, for a queue that is created.")
    durable: bool = _setting("on", v.boolean, CONSUMERS, "The queue outlives a restart of the broker.")
    expire: float | None = _setting(None, v.time_limit, CONSUMERS, "Have the broker delete the queue once it has been unused this long; `1d` for the default queue of `anonymous` or `everyone`.", "expiry")
    prefetch: int = _setting("400", v.positive_count, CONSUMERS, "Most messages that an instance holds unacknowledged.", meanings=_sr3(reword=words.prefetch))
    reset: bool = _setting("off", v.boolean, CONSUMERS, "Delete the queue, and what waits in it, at the start.")
    declare_queue: bool = _setting("on", v.boolean, CONSUMERS, "Create the queue if it is missing.", "queueDeclare")
    bind_queue: bool = _setting("on", v.boolean, CONSUMERS, "Bind the queue to each `subtopic`.", "queueBind")
    inflight: str = _setting(".tmp", v.temporary_name, POSTERS + DELIVERERS, "A file's name while it is transferred: `.` for a prefix, `.ext` for a suffix, `dir/` or `none`. sr_watch passes over such names, and takes a duration as `file_age_min`.", "lock", meanings=_always(POSTERS, parse=v.word) + _sr3(POLLERS, programs=POLLERS, reword=words.poll_inflight, parse=v.time_limit, sets="file_age_min"))
    overwrite: bool = _setting("off", v.boolean, DOWNLOADERS, "Download even if the local file has the announced checksum, and keep no other file that had the name.", "o", meanings=_sr3(sets="replace"))
    replace: bool | None = _setting(None, v.boolean, DOWNLOADERS, "`off` leaves any file that is here as it is. `on` keeps no other file that had the name. It is what `overwrite` means in sr3.")
    retry_ttl: float = _setting("2d", v.duration, CONSUMERS, "How long a failed message is tried again before it is set aside.", meanings=_sr3(reword=words.retry_ttl))
    retry_count_max: int = _setting("0", v.count, CONSUMERS, "Set a message aside after this many retries; 0 for no limit.")
    suppress_duplicates: float = _setting("off", v.duration_or_switch, POSTERS + CONSUMERS, "Drop an announcement that repeats another within this time; `on` is 5m.", "cache caching no_duplicates nd sd nodupe_ttl", meanings=_sr3(WINNOWS, default="5m"))
    suppress_duplicates_basis: str = _setting("path", v.choice("path", "name", "data", "path_only", "name_only", data_only="data"), CONSUMERS, "What a duplicate has in common besides its content: its `path`, its `name`, or nothing (`data`). With `path_only` or `name_only` the content does not count.", "cache_basis nodupe_basis sdb")
    message_age_max: float | None = _setting(None, v.time_limit, CONSUMERS, "Do not take what was announced longer ago than this.")
    file_size_max: float = _setting("0", v.size, DELIVERERS, "Do not transfer what is announced as larger; 0 for no limit.")
    notify_only: bool = _setting("off", v.boolean, DOWNLOADERS, "Run the rules and hooks, but download nothing.", "no_download n")
    keep: float | None = _setting(None, v.retention, DOWNLOADERS, "[Remove each file](mirrors.md#keeping-files-for-a-while) this long after it was stored, unless it has changed or is still needed.", shared=False)
    discard: bool = _setting("off", v.boolean, DOWNLOADERS, "Remove the local copy after the download.", "d delete_destination download_and_discard")
    delete: bool = _setting("off", v.boolean, DOWNLOADERS, "Remove the remote file once it is stored here and its writer has finished.")
    delete_source: bool = _setting("off", v.boolean, DOWNLOADERS, "The same as `delete`, but in sr3's dialect only for `file:` URLs.", sets="delete", meanings=_sr3(sets=""))
    move_source_to: str | None = _setting(None, v.remote_directory, DOWNLOADERS, "As `delete`, but move the remote file to this directory of its server. A relative one starts at the file's own.")
    delete_after: float = _setting("5m", v.duration, DOWNLOADERS, "How long the remote file must stay as it was downloaded before `delete` removes it, unless its `done_file` showed it whole. `0` also skips the [second read](mirrors.md#corrections).")
    accept_size_wrong: bool = _setting("off", v.boolean, DELIVERERS, "Deliver a file that does not fit the announced size or time, or a download that is a web page under another kind of name.", for_sites=True)
    preserve_time: bool = _setting("on", v.boolean, POSTERS + DELIVERERS, "Give a file its announced times; in a watch or post, announce them.", "pt timeCopy")
    preserve_mode: bool = _setting("on", v.boolean, POSTERS + DELIVERERS, "Give a file its announced mode; in a watch or post, announce it.", "pm permCopy")
    chmod_otherwise: int = _setting("0", v.mode, DELIVERERS, "The mode of a file that is given none by `chmod` or its announcement. It is what `permDefault` means in sr3.")
    chmod_dir: int = _setting("775", v.mode, DELIVERERS, "The mode of directories that are created.", "default_dir_mode ddm permDirDefault")
    report_back: bool = _setting("off", v.boolean, CONSUMERS, "Publish a report on each message.", "rb report")
    report_exchange: str = _setting("", v.broker_name, CONSUMERS, "Where reports go; `xs_USER` unless written.")
    source_from_exchange: bool = _setting("off", v.boolean, CONSUMERS, "Take the `source` header from the name of an `xs_USER` exchange.", "sfe")
    source_from_message: bool = _setting("on", v.boolean, CONSUMERS, "Keep the `source` header that a message has. Off, it is replaced by `source`, or else by the broker's user.", meanings=_sr3(default="off"))
    base_url_rel_path: bool = _setting("off", v.boolean, CONSUMERS, "Place a file as if its announced path began with the path of its base URL.")
    events: frozenset[str] = _setting("create,delete,link,modify,mkdir,rmdir", v.events, POSTERS + CONSUMERS, "The operations that are announced or obeyed, or `all` or `none`. A `+` or `-` in front adds to them or takes from them.", "e fileEvents", meanings=_sr3(POSTERS, default="create,delete,link,modify,mkdir,rmdir"))
    work: str | None = _setting(None, v.word, DOWNLOADERS, "The sr_work config that is handed each downloaded file.")
    # Processing
    watch: tuple[str, ...] = _setting("", v.path, PROCESSORS, "Directories whose files are processed.", repeats=True)
    workers: int = _setting("1", v.positive_count, PROCESSORS, "How many jobs run at once.")
    move_to: str | None = _setting(None, v.path, PROCESSORS, "Where a file goes when all its steps have succeeded.")
    failed_to: str | None = _setting(None, v.path, PROCESSORS, "Where a file goes when a step has given up.")
    directories: bool = _setting("off", v.boolean, PROCESSORS, "Treat each subdirectory of a watched directory as one item.")
    retries: int = _setting("5", v.count, PROCESSORS, "How often a failed step is tried again.")
    retry_delay: float = _setting("10s", v.duration, PROCESSORS, "The wait before the first retry; later ones wait longer.")
    rescan: float = _setting("60s", v.positive_duration, WATCHERS + PROCESSORS, "Time between full scans of the watched directories.")
    lease: float = _setting("30s", v.positive_duration, PROCESSORS, "How long the claim of a worker that died lasts.")

    def mode_for(self, announced: int | None) -> int:
        """Of a file that is delivered. 0 leaves it as it is made."""
        return self.chmod or (self.preserve_mode and (announced or 0) & 0o777) or self.chmod_otherwise


# These shape rules, bindings and other settings, and are not kept under their own names.
_DIRECTIVES = (
    _declare("include", "", v.word, ALL, "Read another file at this place.", "config c", repeats=True),
    _declare("declare", "", v.phrase, ALL, "`declare env NAME=VALUE` sets a variable for later lines, plugins and scripts.", "role", repeats=True),
    _declare("debug", "off", v.switch_to("debug", None), ALL, "The same as `loglevel debug`.", sets="loglevel"),
    _declare("directory", "", v.template, BROKER_USERS, "For the rules below it: the remote directory that a poller lists, or where a subscriber or a sender puts files. As `path`, what sr_watch or sr_post announces.", "path dir p", repeats=True),
    _declare("accept", "", v.regex, BROKER_USERS, "Take files that match. A file option such as `rename=X` may follow.", "get", repeats=True),
    _declare("reject", "", v.regex, BROKER_USERS, "Do not take files that match.", repeats=True),
    _declare("accept_unmatch", "off", v.boolean, BROKER_USERS, "Take files that no rule matches.", "accept_unmatched au", meanings=_sr3(default="on", shared=False)),
    _declare("filename", None, v.file_option, BROKER_USERS, "For the rules below it: how a file is named, as in `DESTFN=latest` or `rename=/obs/`.", meanings=_sr3(optional=False, parse=v.cased_file_option)),
    _declare("rename", None, v.dated_text, BROKER_USERS, "For the rules below it: the path to store a file under. After a final `/` comes the file's name.", "rn", meanings=_sr3(programs=FINDERS)),
    _declare("priority", None, v.priority, BROKER_USERS, "For the rules below it: 0 to 9, and the higher goes first. Unless written: that of the announcement, or else 4."),
    _declare("mirror", "", v.boolean, CONSUMERS, "For the rules below it: keep the announced directories. `False` also lets one file overwrite another of the same name.", meanings=_sr3(SUBSCRIBERS, shared=False)),
    _declare("strip", "0", v.count_or_regex, POSTERS + CONSUMERS, "For the rules below it: drop this many leading pieces of the path, or the first match of a regular expression.", meanings=_sr3(POLLERS, programs=POLLERS)),
    _declare("flatten", "/", v.word, CONSUMERS, "For the rules below it: join the pieces of the path with this text, to make the file's name.", meanings=_sr3(POLLERS, programs=POLLERS)),
    _declare("exchange", "", v.broker_name, BROKER_USERS, "The exchange of the subtopics below it; for sr_subscribe `xpublic`, or `xs_local` on `local:`. In a poller, `post_exchange`.", "ex", meanings=_sr3(programs=CONSUMERS, reword=words.empty_if_off)),
    _declare("exchange_suffix", None, v.broker_name, BROKER_USERS, "The same as `exchange xs_USER_SUFFIX`.", meanings=_sr3(programs=CONSUMERS)),
    _declare("exchange_split", "0", v.count_or_switch, CONSUMERS, "Read this many exchanges, `NAME00`, `NAME01`..., as `post_exchange_split` fills them; `on` is as many as `instances`."),
    _declare("post_exchange_suffix", None, v.broker_name, BROKER_USERS, "The same as `post_exchange xs_USER_SUFFIX`."),
    _declare("topic_prefix", "v02.post", v.topic, BROKER_USERS, "The start of the subtopics below it, and the default of `post_topic_prefix`.", "tp", meanings=_sr3(default="v03", reword=words.topic_prefix)),
    _declare("subtopic", "", v.topic, BROKER_USERS, "Bind the queue to this topic, after the prefix; `#` unless written. In a poller, the topic of every announcement.", "sub", repeats=True, meanings=_sr3(programs=CONSUMERS)),
    _declare("topic", "", v.topic, (), "A `subtopic` with no prefix.", repeats=True, meanings=_sr3(programs=CONSUMERS)),
    _declare("queue_suffix", None, v.broker_name, CONSUMERS, "Share the queue `q_USER.PROGRAM.CONFIG.SUFFIX` with the other hosts that write this suffix.", "queueShare", meanings=_sr3(parse=v.queue_template)),
    _declare("feeder", "", v.broker_urls, RELAYS, "The default of `post_broker`.", "manager", meanings=_sr3(programs=())),
    _declare("send_to", "", v.url, SENDERS, "The same as `destination`.", "remoteUrl", sets="destination"),
    _declare("download", "on", v.switch_to(False, True), DOWNLOADERS, "The opposite of `notify_only`.", sets="notify_only", meanings=_sr3(shared=False)),
    _declare("byte_rate_max", "0", v.size_in_kibibytes, DELIVERERS, "`kbytes_ps`, in bytes.", "bytes_per_second bytes_ps", sets="kbytes_ps"),
    _declare("post_rate_limit", "0", v.rate, (), "The same as `message_rate_max`.", sets="message_rate_max", meanings=_sr3(programs=BROKER_USERS)),
    _declare("hostname", None, v.word, (), "The value of `${HOSTNAME}`.", meanings=_sr3(programs=ALL)),
    _declare("var_time_offset", "0", v.offset, BROKER_USERS, "Added to the dates of `directory`, `rename` and `post_base_url` that have no offset of their own, as in `-5m`."),
    _declare("groups_from_zero", "on", v.boolean, CONSUMERS, "In `directory`, `${0}` is the first group of the rule. Off, `${1}` is.", "sundew_compat_regex_first_match_is_zero", meanings=_sr3(default="off")),
    _declare("scheduled_interval", "0", v.time_limit, POLLERS, "The same as `sleep`, but it overrides that and the other `scheduled_` settings.", meanings=_GATHERING),
    _declare("scheduled_hour", "", v.hours, POLLERS, "Poll in these hours, in UTC; every hour if only `scheduled_minute` is written.", repeats=True, meanings=_GATHERING),
    _declare("scheduled_minute", "", v.minutes, POLLERS, "Poll at these minutes of those hours; 0 unless written.", repeats=True, meanings=_GATHERING),
    _declare("scheduled_time", "", v.times_of_day, POLLERS, "Poll at these times, as in `06:30,18:00`, in UTC.", repeats=True, meanings=_GATHERING),
    _declare("expect", "", v.phrase, SCANNERS + DOWNLOADERS, "`every DURATION`, or `NAMES by HH:MM` in UTC. A miss makes it late. A subscriber counts what it has stored.", repeats=True),
)

HOOKS = tuple(_declare(name, default, v.word, programs, help, synonyms, repeats=True) for name, default, programs, help, synonyms in (
    ("plugin", "", ALL, "All of its hooks are used.", ""),
    ("callback", "", ALL, "One of sr3's [callback classes](callbacks.md).", "flowCallback cb flowcb fcb"),
    ("callback_prepend", "", ALL, "The same, called before all others.", "flowCallbackPrepend cbp flowcb_prepend fcbp"),
    ("on_line", "line_mode", POLLERS, "Called for each entry of a listing.", ""),
    ("on_html_page", "", POLLERS, "Reads a web index.", ""),
    ("do_poll", "", POLLERS, "Finds files, in place of listing.", ""),
    ("on_watch", "", WATCHERS, "Called every second.", ""),
    ("on_post", "", BROKER_USERS, "Called before each announcement.", ""),
    ("on_message", "", CONSUMERS, "Called for each accepted message.", "on_msg"),
    ("do_download", "", DOWNLOADERS, "Downloads a file.", ""),
    ("do_get", "", DOWNLOADERS, "Transfers a file's bytes.", ""),
    ("do_send", "", SENDERS, "Sends a file.", ""),
    ("do_put", "", SENDERS, "Uploads a file's bytes, under its temporary name.", ""),
    ("on_part", "", DOWNLOADERS, "Called after each download, before `on_file`.", ""),
    ("on_file", "", DOWNLOADERS, "Called after each download.", ""),
    ("on_report", "", CONSUMERS, "Called before each report.", "on_rpt"),
    ("destfn_script", "", CONSUMERS, "Names the delivered file.", ""),
    ("on_start", "", ALL, "Called at the start.", ""),
    ("on_stop", "", ALL, "Called at the end.", ""),
    ("on_heartbeat", "", ALL, "Called every `heartbeat`.", "on_hb on_housekeeping"),
    ("on_alert", "", ALL, "Called when something fails, is late or recovers.", ""),
    ("on_batch", "", SCANNERS + DOWNLOADERS, "Called when the files of an `expect` have all come.", ""),
))
# fmt: on
CALLBACK_LINES = ("callback", "callback_prepend")

FIELDS = tuple(each.metadata["setting"]._replace(name=each.name) for each in fields(Settings))
TABLE = (*FIELDS, *_DIRECTIVES, *HOOKS)
CAPTURED_BY_RULES = ("directory", "filename", "rename", "mirror", "strip", "flatten", "priority")
CAPTURED_BY_SUBTOPICS = ("exchange", "exchange_suffix", "topic_prefix")
CAPTURED = CAPTURED_BY_RULES + CAPTURED_BY_SUBTOPICS
SUBTOPICS = ("subtopic", "topic")
OF_THE_QUEUE = ("queue_name", "queue_suffix", "queue_type", "durable", "expire", "declare_queue", "bind_queue")

# The values of those settings. Configs in which they are equal can share a site.
site_settings = attrgetter(*(each.name for each in FIELDS if each.for_sites))


@cache
def declared(program: str, dialect: str = V2.name) -> list[Setting]:
    """Every option of the program, with the default and the meaning that it has in the dialect."""
    return [each for setting in TABLE if program in (each := setting.within(program, dialect)).programs]
