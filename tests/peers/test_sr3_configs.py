"""sr3's examples, and configs like its users', mean here what they mean in sr3. Nothing uses the network."""

import json
import os
import posixpath
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from sr_poll import wire
from sr_poll.cli.main import main
from sr_poll.config import flows, patterns, vocabulary
from sr_poll.config.credentials import Credentials
from sr_poll.config.dialects import SR3 as SR3_DIALECT
from sr_poll.config.load import load
from sr_poll.config.programs import BROKER_USERS
from sr_poll.config.rules import Matcher
from sr_poll.config.settings import declared
from sr_poll.config.urls import split_url
from sr_poll.hooks import Hooks
from sr_poll.model import DAY, Listed, Message
from sr_poll.poll.address import FeedAddress
from sr_poll.runtime.post_link import post_exchanges
from sr_poll.store.outbox import Pending
from sr_poll.subscribe.relayed import relayed
from sr_poll.subscribe.select import Selector
from sr_poll.subscribe.task import State, Task
from tests.peers import sr3_sites
from tests.rig.peers import SARRA2, SR3, peer_program

pytestmark = [pytest.mark.servers, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")]

VARIABLES = {
    "PITCHERBROKER": "amqp://pitcher@127.0.0.1", "PITCHERURL": "sftp://pitcher@127.0.0.1/", "SCIUSER": "me",
    "COLLABUSER": "me", "FLOWBROKER": "127.0.0.1",
    **dict.fromkeys(("HYDRO_DATA", "EMAIL_INGEST", "COLLABDIR", "PITCHERUSERHOME"), "/d"),
}  # fmt: skip
UNUSABLE = {  # in sr3 too, as they stand
    "flow/bc_trans": "vip: the value is missing",  # `vip # Enter your vip here`
    "poll/mail": "this is not a URL",  # it is `<scheme>://<user>@<host>:<port>/`
    "poll/usgs": "there is no callback 'gather.usgs'",
    "subscribe/ping": "broker",  # which it says to give as a flag
    "subscribe/sci2ec": "is not a regular expression",  # `.?*`
}
SENDERS = ("sender/am_send", "sender/ec2collab", "sender/pitcher_push")
REFUSED = UNUSABLE | {
    "flow/amserver": "leave this config to sr3",
    **dict.fromkeys(SENDERS, "write `base_dir DIRECTORY`"),  # sr3 sends whichever local file a message names
}
NAMES = ["f.txt", "deep/er/g.grib2"]
PATHS = [
    *NAMES,
    "20270101/WXO-DD/alerts/cap/a_b.xml",
    "20270101/WXO-DD/bulletins/SACN31_CWAO_300651_RRA_1",
    "bulletins/AACN01_CWAO_300651__CACN45",
    "home/sr_Pitcher/x/y/MSC_RDPS_AirTemp_AGL-2m_RLatLon0.09_PT0.grib2",
    "odata/L2__O3_METAR_1.0.nc",
    "sundew/CMC:GRIB2_REG:Regional_15km_x:CMC:GRIB2_REG:BIN:3",
    "sundew/name:a:b:c:3:d:SENDER=wanted",
]
SAME = {
    "instances": "instances", "timeout": "timeout", "heartbeat": "housekeeping", "loglevel": "logLevel",
    "log_reject": "logReject", "message_rate_max": "messageRateMax", "message_count_max": "messageCountMax",
    "file_age_min": "fileAgeMin", "file_age_max": "fileAgeMax", "persistent": "persistent",
    "declare_exchange": "exchangeDeclare", "source": "source",
}  # fmt: skip
SAME_IN_POLLS = {"recursive": "recursive", "follow_symlinks": "follow_symlinks", "chmod": "permDefault"}
SAME_IN_CONSUMERS = {
    "reset": "reset", "delete": "delete", "discard": "discard", "accept_size_wrong": "acceptSizeWrong",
    "preserve_time": "timeCopy", "preserve_mode": "permCopy", "chmod_dir": "permDirDefault", "report_back": "report",
    "chmod_otherwise": "permDefault", "suppress_duplicates": "nodupe_ttl", "message_age_max": "messageAgeMax",
    "file_size_max": "fileSizeMax", "retry_count_max": "retryCountMax", "topic_copy": "topicCopy",
}  # fmt: skip


def package():
    return next(SR3.glob("lib/*/site-packages/sarracenia"))


def on_loopback(text, hosts):
    """Every host becomes a loopback address of its own, to which nothing ever connects."""

    def local(url):
        return f"{url[1]}://{url[2] or ''}127.0.0.{1 + hosts.setdefault(url[3], len(hosts))}"

    return re.sub(r"(\w+)://([^\s/@]+@)?([^\s/:]+)", local, text)


def messages():
    found = []
    for age, path in enumerate(PATHS):
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(time.time() - age * DAY / 3))
        facts = {"source": "upstream", "flavour": "theirs"} | ({"sundew_extension": "a:b:c:3:d"} if age % 2 else {})
        body = {"pubTime": stamp, "mtime": stamp, "baseUrl": "http://127.0.0.1/top/base", "relPath": path, "size": 4}
        found.append(["xs_feed_x", "v03", json.dumps(body | facts), {}, "application/json"])
        notice = f"{stamp.replace('T', '')}.0 http://127.0.0.1/ /{path}"
        found.append(["xs_feed", "v02.post", notice, facts | {"parts": "1,4,1,0,0", "sum": "0,1"}, "text/plain"])
    return found


def give_logins(root):
    texts = [path.read_text() for path in root.glob("*/*.conf")]
    texts += [*sr3_sites.CONFIGS.values(), *sr3_sites.SHARED.values(), VARIABLES["PITCHERBROKER"]]
    text = re.sub(r"\${(\w+)}", lambda name: VARIABLES.get(name[1], name[0]), "\n".join(texts))
    logins = re.findall(r"((?:amqp|mqtt)s?)://(\w+)@([\w.:-]+)", text)
    (root / "credentials.conf").write_text("".join("{}://{}:secret@{}/\n".format(*each) for each in set(logins)))


@pytest.fixture
def sr3_home(home, monkeypatch):
    """With sr3's examples as they are, its callbacks, and the examples' libraries. Returns the examples' names too."""

    def refuse(*_, **__):
        pytest.fail("the network was used")

    root, names = home / ".config/sr3", []
    for program in (*BROKER_USERS, "flow"):
        (root / program).mkdir(parents=True)
        for example in sorted(package().glob(f"examples/{program}/*.conf")):
            shutil.copy(example, root / program)
            names.append(f"{program}/{example.stem}")
    give_logins(root)
    for library in ("pytz", "zeep"):  # one plugin imports these, and `check` calls nothing in them
        monkeypatch.setitem(sys.modules, library, MagicMock())
    (root / "plugins").mkdir()
    (root / "plugins/sarracenia").symlink_to(package())
    for pattern in ("download_*.py", "file_email_decode.py"):  # some examples name plugins that came with v2
        for plugin in SARRA2.glob(f"lib/*/site-packages/sarra/plugins/{pattern}"):
            shutil.copy(plugin, root / "plugins")
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket, "getfqdn", lambda *_: "host.example.org")
    return root, names


def differences(names):
    """Between our settings and outcomes and sr3's, as {config: {what: (ours, theirs)}}."""
    asked = {"configs": names, "messages": messages(), "names": NAMES}
    argv = [peer_program(SR3, "python"), Path(__file__).with_name("sr3_answers.py")]
    done = subprocess.run(argv, input=json.dumps(asked), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = {}
    for name, answer in json.loads(done.stdout).items():
        folder = name.partition("/")[0]
        program = flows.program_of(SR3_DIALECT.root / f"{name}.conf") if folder == "flow" else folder
        config = replace(load(program, name), plugins=())
        pairs = dict(settings_beside(config, answer["show"]))
        inputs = polled(config) if config.traits.polls else taken(config, asked["messages"])
        if answer["outcomes"]:  # a poll with no `path` has a callback to find its files
            for (what, ours), theirs in zip(inputs, answer["outcomes"], strict=True):
                pairs[what] = ours, comparable(config, theirs)
        if different := {what: pair for what, pair in pairs.items() if pair[0] != pair[1]}:
            found[name] = different
            for what, (ours, theirs) in different.items():
                print(f"{name}: {what}\n  ours   {ours}\n  theirs {theirs}")
    return found


def settings_beside(config, show):
    ours = config.settings
    same = SAME | (SAME_IN_CONSUMERS if config.traits.consumes else {} if config.component == "flow" else SAME_IN_POLLS)
    offered = {each.name for each in declared(config.program, "sr3")}
    for mine, theirs in ((mine, theirs) for mine, theirs in same.items() if mine in offered):
        default = {"source": ours.source if config.traits.polls and not show["path"] else None}.get(mine)
        yield mine, (getattr(ours, mine) or None, show.get(theirs) or default)
    posting = [(server(url), post_exchanges(ours)) for url in ours.post_broker]
    yield "posting", (posting, [(server(each["broker"]), each["exchange"]) for each in show["publishers"]])
    for each in show["publishers"]:
        yield "format", ((ours.post_format, ours.post_topic_prefix), (each["format"], ".".join(each["topicPrefix"])))
    if config.traits.posts:
        yield "events", (sorted(ours.events), show["fileEvents"])
        yield "sum", (ours.sum, {"sha512": "s", "md5": "d"}[show["identity_method"]])
        yield "URL", (ours.post_base_url, show["post_baseUrl"])
        yield "base", tuple((each or "").rstrip("/") for each in (ours.post_base_dir, show["post_baseDir"]))
        return
    if config.component == "flow":  # which reads no queue, and whose files a callback names
        yield "download", (config.traits.consumes and not ours.notify_only, show["download"])
        return
    if config.traits.polls:
        yield "sleep", (ours.sleep, wire_seconds(show.get("scheduled_interval", 300)))
        yield "sum", (ours.sum, {"cod,sha512": "z,s", "cod,md5": "z,d"}[show["identity_method"]])
        return
    yield "download", (not ours.notify_only, show["download"])
    yield "events", (sorted(ours.events), show["fileEvents"])
    yield "bytes a second", (ours.kbytes_ps * 1024, show["byteRateMax"] or 0)
    bindings = {(each.get("exchange"), each["topic"]) for one in show["subscriptions"] for each in one["bindings"]}
    theirs = {(exchange, topic if exchange else topic.split("/", 2)[2]) for exchange, topic in bindings}
    yield "bindings", ({(None if "/" in topic else exchange, topic) for exchange, topic in config.bindings}, theirs)
    yield "broker", (server(ours.broker[0]), server(show["subscriptions"][0]["broker"]))
    queue = show["subscriptions"][0]["queue"]
    if queue.get("expire") or config.broker_user != "anonymous":  # we let a stranger's queue expire
        yield "expire", (ours.expire, queue.get("expire"))
    if not re.search(r"_[0-9]{8}$", queue["name"]):  # a random name
        yield "queue", (ours.queue_name, queue["name"])


def wire_seconds(value):
    return float(value[:-1]) * patterns.UNITS[value[-1]] if isinstance(value, str) else value


def server(url):
    return split_url(url)[:2], split_url(url).port


def taken(config, inputs):
    selector = Selector(config, Hooks(config, Credentials()))
    for exchange, topic, body, headers, content_type in inputs:
        task = Task(Message(exchange, topic, body.encode(), headers, content_type), time.time())
        selector.select([task])
        outcome = {"stored": task.placement.target} if task.state is State.WAITING else None
        if outcome and config.relays:
            outcome["posted"] = posted(config, relayed(task.announcement, outcome["stored"], config.settings))
        yield body, comparable(config, outcome)


def polled(config):
    address, now = FeedAddress(config.settings, Credentials(), config.rules), time.time()
    for directory in config.directories:
        for name in NAMES:
            path = f"{address.path_of(patterns.expand(directory.pattern, now))}/{name}"
            found = Matcher(directory.rules, now).match(address.origin + path, posixpath.basename(name))
            if not found or not found[0].accept:
                yield path, None
                continue
            rename = found[0].rename and found[0].rename + posixpath.basename(name)
            file = Pending(*[None] * len(Pending._fields))._replace(path=path, size=4, rename=rename, listed=Listed())
            file = file._replace(seen_at=now)
            yield path, {"posted": posted(config, address.announcement(file))}


def posted(config, announcement):
    file = wire.Encoder(config.settings, "host").complete(announcement)
    exchange = f"{config.settings.post_exchange}." if config.settings.post_broker[0].startswith("mqtt") else ""
    return {
        "baseUrl": file.base_url,
        "relPath": file.path,
        "rename": file.rename,
        "topic": exchange + file.topic,
        **{name: file.headers.get(name) for name in ("source", "flavour")},
        "format": config.settings.post_format,
    }


def comparable(config, outcome):
    if outcome and (config.traits.polls or config.settings.notify_only):
        del outcome["stored"]
    elif outcome:
        outcome["stored"] = os.path.normpath("/" + outcome["stored"].lstrip("/"))
    if outcome and config.relays and config.traits.sends and "post_base_url" not in config.origins:
        del outcome["posted"]["baseUrl"]  # sr3 leaves the upstream server, where that path is not. We name `sendTo`
    if outcome and config.relays and not config.settings.post_base_url:
        # sr3 joins its own local path to the upstream server, where that file is not. We pass on the path that is.
        del outcome["posted"]["relPath"], outcome["posted"]["topic"]
    return outcome


def test_46_of_the_55_examples_pass_unedited_and_the_others_are_refused_for_their_reasons(sr3_home, capsys):
    _, names = sr3_home
    refusals = {name: capsys.readouterr().err for name in names if main(None, ["check", name])}
    assert {name: text for name, text in refusals.items() if REFUSED.get(name, "\0") not in text} == {}
    assert (len(names), len(refusals), refusals.keys()) == (55, 9, REFUSED.keys())
    assert not main(None, ["check", "subscribe/ping", "--broker", "amqp://anonymous@127.0.0.1/"])


def test_the_examples_mean_the_same(sr3_home):
    """Edited, so that sr3 sees only loopback addresses, and so that `ping` and the senders can be compared too."""
    (root, names), hosts = sr3_home, {}
    added = {"subscribe/ping": "broker amqp://anonymous@127.0.0.1/\n"} | dict.fromkeys(SENDERS, "baseDir /\n")
    for name in names:
        text = on_loopback((root / f"{name}.conf").read_text(), hosts)
        # sr3 no longer knows these names, which two examples use and we obey.
        text = re.sub(r"\n(post_)?url ", "\npost_baseUrl ", text)
        if name.startswith("watch"):
            text = re.sub(r"(?m)^(broker|exchange) ", r"post_\1 ", text)
        (root / f"{name}.conf").write_text(added.get(name, "") + text)
    give_logins(root)
    assert differences([name for name in names if name in added or name not in REFUSED]) == {}


@pytest.mark.parametrize("zone", ["UTC", "XXX-13", "XXX+12"])
def test_configs_like_those_of_sites_mean_the_same(sr3_home, monkeypatch, zone):
    """At any hour, one of the zones has another date than UTC."""
    root, _ = sr3_home
    for name, text in (sr3_sites.SHARED | {f"{name}.conf": text for name, text in sr3_sites.CONFIGS.items()}).items():
        (root / name).write_text(text.replace(";", "\n"))
    with monkeypatch.context() as patched:
        patched.setenv("TZ", zone)
        time.tzset()
        try:
            assert differences(list(sr3_sites.CONFIGS) if zone == "UTC" else ["subscribe/dates"]) == {}
        finally:
            patched.undo()
            time.tzset()


def test_every_option_of_sr3_is_ours_or_is_passed_over_or_refused_with_a_reason(sr3_home):
    script = """if True:
        import json, sarracenia.config as c
        lists = [value for name, value in vars(c).items() if name.endswith("_options")]
        print(json.dumps([*(name for names in lists for name in names), *c.Config.synonyms]))"""
    listed = subprocess.run([peer_program(SR3, "python"), "-c", script], capture_output=True, check=True, timeout=60)
    names = set(json.loads(listed.stdout))
    others = sorted(name for name in names if not (vocabulary.find(name) or vocabulary.is_sarracenias(name)))
    # Those of its command line, of single callbacks, and two that do nothing in sr3 either.
    assert [name for name in others if not name.startswith("msg_")] == [
        *("a", "action", "baseurl", "count", "h", "identity_method", "no")
    ]
    (sr3_home[0] / "subscribe/t.conf").write_text("\n".join(["broker local:", *(f"{name} 1" for name in others)]))
    assert len(load("subscribe", "t").notices) == len(others) < len(names) / 10
