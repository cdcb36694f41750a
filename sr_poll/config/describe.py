"""A config as `check` shows it: what is in effect, where each part was written, and what looks wrong."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sr_poll.config import patterns, values
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config, Directory, Rule, Step
from sr_poll.config.settings import FIELDS, Setting, Settings, declared
from sr_poll.config.urls import split_url, without_password, without_passwords
from sr_poll.errors import ConfigError

MASK = "***"
_SOUNDS_SECRET = re.compile("pass|pwd|secret|token|key|auth|credential", re.IGNORECASE)
_UNLIKE_NAMES = ("a", "Z9", "0.x", "_-_")
_WRITTEN_AS = {
    "post_broker": ("broker", "feeder"),
    "post_exchange": ("post_exchange_suffix",),
    "post_format": ("post_topic_prefix",),
    "watch": ("directory",),
    "sleep": ("scheduled_interval",),
    "schedule": ("scheduled_hour", "scheduled_minute", "scheduled_time"),
}
_WRITTEN_IN_A_POLL_AS = {
    "broker": ("post_broker",),
    "post_exchange": ("exchange", "exchange_suffix"),
    "post_topic_prefix": ("topic_prefix",),
    "post_topic": ("subtopic",),
}


def describe(config: Config, now: float) -> dict[str, Any]:
    """Fit for JSON, and free of passwords. Raises ConfigError if credentials.conf has a bad line."""
    credentials = Credentials()
    credentials.check()
    findings = (notice for member in config.members for notice in _findings(member, now, credentials))
    return _described(config, now) | {
        "feeds": [_described(feed, now) for feed in config.feeds],
        "notices": list(dict.fromkeys([*config.notices, *findings])),
    }


def _described(config: Config, now: float) -> dict[str, Any]:
    offered = {each.name for each in declared(config.program, config.dialect.name) if not each.sets}
    return {
        "program": config.program,
        "name": config.label,
        "path": config.path,
        "settings": {each.name: _setting(config, each) for each in FIELDS if each.name in offered},
        "directories": [_directory(directory, now) for directory in config.directories],
        "rules": [_rule(rule, now) for rule in config.rules],
        "bindings": [binding._asdict() for binding in config.bindings],
        "more_brokers": [
            *(_subscription(each) for each in config.subscriptions[1:]),
            *(_publisher(each.settings) for each in config.publishers[1:]),
        ],
        "expectations": [
            {"text": each.text, "names": len(each.names), "origin": str(each.origin)} for each in config.expectations
        ],
        "plugins": [{"hook": each.hook, "path": each.path, "origin": str(each.origin)} for each in config.plugins],
        "plugin_options": {
            name: {"value": [_masked(name, text) for text in texts], "origin": str(config.origins[name])}
            for name, texts in config.plugin_options.items()
        },
        "environment": {name: _masked(name, text) for name, text in config.environment.items()},
        "steps": [_step(step) for step in config.steps],
    }


def _subscription(config: Config) -> dict[str, str]:
    bindings = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in config.bindings)
    use = f"{config.settings.queue_name} takes {bindings}"
    return {"option": "broker", "url": without_password(config.settings.broker[0]), "use": use}


def _publisher(settings: Settings) -> dict[str, str]:
    use = f"{settings.post_format} on {settings.post_exchange}"
    return {"option": "post_broker", "url": without_password(settings.post_broker[0]), "use": use}


def _masked(name: str, text: str) -> str:
    return MASK if _SOUNDS_SECRET.search(name) else without_passwords(text)


def _setting(config: Config, setting: Setting) -> dict[str, Any]:
    value = getattr(config.settings, setting.name)
    if setting.parse is values.mode:
        value = f"{value:03o}"
    elif setting.name == "header":
        value = [f"{name}={text and _masked(name, text)}" for name, text in value]
    elif setting.name == "alert_url" and value:
        value = re.sub(r"(://[^/?]*)[/?].+", rf"\1/{MASK}", without_password(value))  # a webhook's path is its secret
    elif setting.name in ("destination", "post_base_url") and value and value.lower().startswith("http"):
        value = re.sub(r"\?.+", f"?{MASK}", without_password(value))  # a query may hold a key
    elif isinstance(value, tuple | frozenset):
        value = [without_passwords(each) for each in (value if isinstance(value, tuple) else sorted(value))]
    elif isinstance(value, str):
        value = without_passwords(value)
    names = (setting.name, *_WRITTEN_AS.get(setting.name, ()))
    if config.traits.finds_files:
        names += _WRITTEN_IN_A_POLL_AS.get(setting.name, ())
    origin = next((str(config.origins[name]) for name in names if name in config.origins), "default")
    return {"value": value, "origin": origin}


def _directory(directory: Directory, now: float) -> dict[str, Any]:
    return {
        "pattern": directory.pattern,
        "expanded": patterns.expand(directory.pattern, now),
        "origin": str(directory.origin),
        "rules": [_rule(rule, now) for rule in directory.rules],
    }


def _rule(rule: Rule, now: float) -> dict[str, Any]:
    return {
        "action": "accept" if rule.accept else "reject",
        "pattern": rule.pattern,
        "directory": patterns.expand(rule.directory, now),
        "rename": rule.rename,
        "file_option": rule.file_option,
        "mirror": rule.mirror,
        "strip": rule.strip if isinstance(rule.strip, int) else rule.strip.pattern,
        "flatten": rule.flatten,
        "priority": rule.priority,
        "origin": str(rule.origin),
    }


def _step(step: Step) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(step).items()} | {
        "origin": str(step.origin),
        "run": [without_passwords(word) for word in step.run],
        "params": {name: MASK if _SOUNDS_SECRET.search(name) else value for name, value in step.params.items()},
    }


def _findings(config: Config, now: float, credentials: Credentials) -> Iterator[str]:
    settings = config.settings
    reading = [url for each in config.subscriptions for url in each.settings.broker]
    posting = [url for each in config.publishers for url in each.settings.post_broker]
    for url in filter(None, (*reading, *posting, settings.destination, settings.smtp)):
        yield from _login_findings(url, credentials, config.dialect.root / credentials.path.name)
        if config.dialect.follows_sr3 and credentials.hides_sr3s(url):
            yield f"{credentials.path} has another login for {without_password(url)} than sr3's file, and comes first"
    if config.dialect.follows_sr3:
        yield from credentials.sr3_problems()
    if settings.ca_file and not os.path.exists(settings.ca_file):
        yield f"{config.origins['ca_file']}: there is no file {settings.ca_file}"
    for directory in config.directories:
        folder = _folder_url(settings.destination, patterns.expand(directory.pattern, now), credentials)
        for rule in directory.rules:
            if _matches_by_the_fixed_part(rule, folder, now):
                verb = "takes" if rule.accept else "rejects"
                advice = "to look at the name alone, end the pattern with [^/]*$"
                yield f"{rule.origin}: '{rule.pattern}' matches {folder} itself, and so {verb} every file; {advice}"


def _folder_url(destination: str, directory: str, credentials: Credentials) -> str:
    root = split_url(destination).path.rstrip("/")
    path = directory if f"{directory}/".startswith(f"{root}/") else f"{root}/{directory.lstrip('/')}"
    return f"{credentials.server(destination).origin}{path.rstrip('/')}/"


def _login_findings(url: str, credentials: Credentials, file: Path) -> Iterator[str]:
    try:
        endpoint = credentials.endpoint(url)
    except ConfigError as error:
        yield str(error)
        return
    needs_password = endpoint.user not in (None, "anonymous", "ftp", "guest") and endpoint.scheme not in ("sftp", "s3")
    if needs_password and not (endpoint.password or endpoint.bearer_token or endpoint.headers or endpoint.client_cert):
        yield f"{file} has no password for {endpoint.origin}; add a line with that URL and its password"
    for path in filter(None, (endpoint.ssh_keyfile, endpoint.client_cert, endpoint.client_key)):
        if not os.path.exists(path):
            yield f"{file} names {path} for {endpoint.origin}, and there is no such file"


def _matches_by_the_fixed_part(rule: Rule, folder: str, now: float) -> bool:
    regex = patterns.compile_pattern(rule.pattern, now)
    takes_any_name = all(regex.match(name) for name in _UNLIKE_NAMES)
    return not takes_any_name and all(regex.match(folder + name) for name in _UNLIKE_NAMES)
