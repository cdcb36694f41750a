"""Tries a partner's server stage by stage, and drafts a config for it."""

import shlex
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.config.urls import split_url, without_password
from sr_poll.errors import LoginRefused, Missing, NotAListing, RemoteError, Unreachable, Untrusted
from sr_poll.model import HOUR, MINUTE, WIDEST_ZONE, ZONE_STEP, Entry, Listing
from sr_poll.poll import change, config_guess
from sr_poll.poll.address import clean
from sr_poll.poll.result import cut_short
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Site

STAGES = ("reach", "trust", "login", "listing")
LONGEST_WAIT = 15


class Check(NamedTuple):
    stage: str
    ok: bool
    text: str
    advice: str = ""


@dataclass
class ProbeReport:
    checks: list[Check] = field(default_factory=list)
    config: list[str] = field(default_factory=list)


def probe(url: str, settings: Settings, credentials: Credentials) -> ProbeReport:
    settings = replace(settings, timeout=min(settings.timeout, LONGEST_WAIT))
    with Pool(credentials, insists=True) as pool:
        if bucket := config_guess.aws_bucket(url):
            return _bucket(url, *bucket)
        endpoint, site = credentials.endpoint(url), pool.site(url, settings)
        query = split_url(url).query or None
        try:
            path = clean(endpoint.path or site.home().result())
            listing = site.list(path or "/", query).result()
        except RemoteError as error:
            return ProbeReport(_failed(error, url, credentials))
        found = ProbeReport(_passed(STAGES[:-1], url, credentials))
        found.checks.append(_listed(path, listing))
        hidden = _is_all_hidden(listing, settings.chmod)
        with suppress(RemoteError):
            while name := config_guess.newest_dated(
                [entry.name for entry in listing.entries if entry.kind == "dir" and not entry.url],
                config_guess.path_pattern(path).rpartition("/")[2],
            ):
                path, listing = f"{path}/{name}", site.list(f"{path}/{name}", query).result()
                hidden = hidden or _is_all_hidden(listing, settings.chmod)
                if path.count("/") > 20:
                    break
        zone_check, zone = _time_zone(site, path, listing, settings)
    found.checks.append(zone_check)
    if hidden:
        text = f"`chmod {settings.chmod:03o}` would hide every file, so the config has `chmod 0`"
        found.checks.append(Check("modes", True, text))
    extras = {
        "chmod": "0" if hidden else None,
        "timezone": zone,
        "encoding": settings.encoding if settings.encoding != "utf-8" else None,
        "ca_file": settings.ca_file,
    }
    found.config = _config(endpoint.origin + "/" * bool(endpoint.host) + f"?{query}" * bool(query), path, extras)
    return found


def _passed(stages: tuple[str, ...], url: str, credentials: Credentials) -> list[Check]:
    endpoint = credentials.endpoint(url)
    secure = endpoint.tls or endpoint.scheme == "https"
    texts = {
        "reach": f"{endpoint.origin} answers",
        "trust": "its host key is known"
        if endpoint.scheme == "sftp"
        else "its certificate is trusted"
        if secure
        else "",
        "login": f"logged in as {endpoint.user}" if endpoint.user else "",
    }
    return [Check(stage, True, texts[stage] or "none is used") for stage in stages]


def _failed(error: RemoteError, url: str, credentials: Credentials) -> list[Check]:
    endpoint = credentials.endpoint(url)
    entry = replace(endpoint, user=endpoint.user or "USER").origin.replace("@", ":PASSWORD@")
    stage, advice = "listing", "check the path, and that this user may read it"
    if isinstance(error, Untrusted):
        stage, advice = (
            "trust",
            "have the partner confirm the fingerprint, then run `trust`; or name their authority with -ca_file",
        )
    elif isinstance(error, LoginRefused):
        stage, advice = "login", f"put a line such as `{entry}/` in {credentials.path}"
    elif isinstance(error, Unreachable):
        stage, advice = "reach", "check the host, the port, the scheme and any firewall on the way"
    elif isinstance(error, Missing):
        advice = f"`sr_poll ls {endpoint.origin}/` shows what is there"
    elif isinstance(error, NotAListing):
        advice = f"a login goes in {credentials.path}; a page of a special kind needs an on_html_page plugin"
    return [*_passed(STAGES[: STAGES.index(stage)], url, credentials), Check(stage, False, str(error), advice)]


def _listed(path: str, listing: Listing) -> Check:
    directories = sum(entry.kind == "dir" for entry in listing.entries)
    text = f"{path}/ has {len(listing.entries) - directories} files and {directories} directories"
    if listing.cut_short:
        advice = "have the partner raise the limit (Pure-FTPd's LimitRecursion), or spread the files over directories"
        return Check("listing", False, cut_short(path, listing.cut_short), advice)
    if listing.unreadable:
        text += f", and {len(listing.unreadable)} lines that cannot be read, such as: {listing.unreadable[0]}"
        return Check("listing", False, text, "try -encoding or -ls_file_index, or rewrite them in an on_line plugin")
    return Check("listing", True, text)


def _is_all_hidden(listing: Listing, chmod: int) -> bool:
    judged = [entry for entry in listing.entries if entry.kind == "file"] or listing.entries
    return bool(judged) and all(entry.mode is not None and entry.mode & chmod != chmod for entry in judged)


def _time_zone(site: Site, path: str, listing: Listing, settings: Settings) -> tuple[Check, str | None]:
    """From the newest file: its listed time beside the server's own answer, which is in UTC."""
    written = settings.timezone if settings.timezone != "UTC" else None
    timed = [entry for entry in listing.entries if entry.kind == "file" and entry.mtime and entry.precision <= MINUTE]
    if not timed:
        return Check("time zone", True, "cannot tell, as no file is listed with a time of day"), written
    newest, shift = max(timed, key=_mtime), None
    with suppress(RemoteError):
        shift = change.zone_shift(newest, site.stat(f"{path}/{newest.name}").result())
    ahead = _mtime(newest) - time.time()
    if not shift and ZONE_STEP < ahead < WIDEST_ZONE:
        shift, how = int(-(-ahead // HOUR)) * HOUR, "at least "  # some servers answer in local time too
    else:
        how = ""
    if not shift:
        text = (
            f"listed times are in {settings.timezone}"
            if shift == 0
            else "cannot tell, as the server gives no other time"
        )
        return Check("time zone", True, text), written
    text = f"listed times are {how}{abs(shift) / HOUR:g} h {'ahead of' if shift > 0 else 'behind'} {settings.timezone}"
    names = [] if written else config_guess.zone_names(shift, _mtime(newest) - shift)
    advice = "if the server has daylight saving, name its place instead, as in America/Toronto"
    return Check("time zone", True, text, advice), names[0] if names else written


def _mtime(entry: Entry) -> float:
    return entry.mtime or 0


def _bucket(url: str, bucket: str, path: str) -> ProbeReport:
    parts = urlsplit(without_password(url))
    server = f"{parts.scheme}://{parts.netloc}"
    advice = f"run `sr_poll probe {shlex.quote(f's3://{bucket}{path}')}`"
    web_address = server if parts.netloc.startswith(f"{bucket}.") else f"{server}/{bucket}"
    config = _config(f"s3://{bucket}/", clean(path), {"post_base_url": web_address + "/"})
    return ProbeReport([Check("bucket", True, f"this is the web address of the S3 bucket {bucket}", advice)], config)


def _config(destination: str, path: str, extras: dict[str, str | None]) -> list[str]:
    directory = config_guess.path_pattern(path)
    name = config_guess.feed_name(destination, directory)
    return [
        "# Or amqp://USER@HOST/, with the password in credentials.conf.",
        "broker local:",
        f"exchange_suffix {name}",
        f"destination {destination}",
        *(f"{name} {value}" for name, value in extras.items() if value),
        "sleep 60",
        f'directory "{directory}"' if " " in directory else f"directory {directory}",
        "accept .*",
        "",
        "# A subscriber to this feed alone has these lines.",
        f"# If it logs in as another user than the poller, `exchange xs_POLLER_{name}` replaces the second.",
        "#   broker local:",
        f"#   exchange_suffix {name}",
        f"#   directory ~/{name}",
    ]
