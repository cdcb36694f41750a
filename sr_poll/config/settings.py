"""The one table of settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    # All programs
    timeout: float = 60
    heartbeat: float = 300
    loglevel: str = "info"
    log: str | None = None
    logrotate: int = 5
    log_reject: bool = False
    history: float = 7 * 86400
    smtp: str | None = None
    mail_from: str | None = None
    alert_email: tuple[str, ...] = ()
    alert_url: str | None = None
    ca_file: str | None = None
    instances: int = 1
    vip: str | None = None
    # Reaching sources
    max_connections: int = 4
    max_requests_per_minute: int = 0
    encoding: str = "utf-8"
    timezone: str = "UTC"
    ls_file_index: int = -1
    kbytes_ps: float = 0
    base_dir: str | None = None
    # Announcing. For a poll, `broker` and `exchange` are folded into these; post_exchange is always resolved.
    post_broker: tuple[str, ...] = ()
    post_exchange: str = ""
    post_exchange_split: int = 0
    post_base_url: str | None = None
    post_base_dir: str | None = None
    post_topic_prefix: str = "v02.post"
    post_format: str = "v02"
    post_topic: str | None = None
    metadata_id: str | None = None
    sum: str = "0,0"
    to: str | None = None
    source: str | None = None
    cluster: str | None = None
    header: tuple[tuple[str, str | None], ...] = ()
    outlet: str = "post"
    persistent: bool = True
    message_ttl: float | None = None
    declare_exchange: bool = True
    # Polling
    destination: str = ""
    sleep: float = 60
    schedule: str | None = None
    chmod: int = 0o400  # a poll's mask; a subscriber's file mode, 0 by default
    recursive: bool = True
    max_depth: int | None = None
    follow_symlinks: bool = False
    prune: tuple[str, ...] = ()
    settle: float = 2
    settle_max: float = 900
    file_age_min: float = 0
    file_age_max: float | None = None
    done_file: str | None = None
    linger: float = 3600
    failover: bool = False
    # Subscribing
    broker: tuple[str, ...] = ()
    queue_name: str = ""  # always resolved: q_USER.sr_subscribe.NAME, the same on every host
    queue_type: str = "classic"
    durable: bool = True
    expire: float | None = None
    prefetch: int = 200
    reset: bool = False
    declare_queue: bool = True
    bind_queue: bool = True
    inflight: str = ".tmp"
    overwrite: bool = False
    retry_ttl: float = 2 * 86400
    suppress_duplicates: float = 0
    notify_only: bool = False
    discard: bool = False
    delete: bool = False
    preserve_time: bool = True
    preserve_mode: bool = True
    chmod_dir: int = 0o775
    report_back: bool = False
    report_exchange: str = ""  # always resolved
    source_from_exchange: bool = False
    events: frozenset[str] = frozenset({"create", "delete", "link", "modify", "mkdir", "rmdir"})
    work: str | None = None
    # Processing; `settle` holds here too
    watch: tuple[str, ...] = ()
    workers: int = 1
    move_to: str | None = None
    failed_to: str | None = None
    directories: bool = False
    retries: int = 5
    retry_delay: float = 10
    rescan: float = 60
    lease: float = 30
