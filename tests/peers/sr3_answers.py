"""Run by sr3's own Python: what sr3 makes of some configs, and of some messages and files, with no network.

Reads JSON {"configs": ["subscribe/NAME", ...], "messages": [...], "names": [...]} and writes an answer for each config.
"""

import json
import logging
import socket
import sys


def refuse(*_, **__):
    raise SystemExit("sr3 tried the network")


socket.socket.connect = socket.getaddrinfo = refuse
socket.getfqdn = lambda *_: "host.example.org"

import paramiko  # noqa: E402
import sarracenia.config  # noqa: E402
import sarracenia.flow  # noqa: E402
from sarracenia.postformat import PostFormat  # noqa: E402


def shown(options):
    """All that `sr3 show` prints."""
    return json.loads(json.dumps(options.dictify() | {"env": None}, default=plain))


def plain(value):
    return sorted(value) if isinstance(value, set) else getattr(value, "pattern", None) or str(value)


def received(options, exchange, topic, body, headers, content_type):
    message = PostFormat.importAny(body, headers, content_type, options.dictify())
    message["exchange"] = exchange
    message.deriveSource(options.dictify())
    return message


def listed(options, directory, name):
    facts = paramiko.SFTPAttributes()
    facts.st_size, facts.st_mode = 4, 0o100644
    return sarracenia.Message.fromFileInfo(f"{options.variableExpansion(directory)}/{name}", options, facts)


def outcome(flow, message):
    flow.worklist.incoming = [message]
    flow.filter()
    if not flow.worklist.incoming:
        return None
    found = {"stored": f"{message.get('new_dir', '')}/{message['new_file']}"}
    for publisher in flow.o.publishers[:1]:
        flow.work_message_adjust(message)
        settings = flow.o.dictify() | {"publisher_index": 0}
        found["posted"] = {name: message.get(name) for name in ("baseUrl", "relPath", "source", "rename", "flavour")}
        found["posted"]["topic"] = ".".join(filter(None, PostFormat.topicDerive(message, settings)))
        found["posted"]["format"] = publisher["format"]
    return found


def answer(config, messages, names):
    program, name = config.split("/")
    options = sarracenia.config.one_config(program, name, "show")
    settings, flow = shown(options), sarracenia.flow.Flow(options)
    flow.plugins["after_accept"], flow.have_vip = [], True
    if program == "poll":
        inputs = [listed(options, directory, name) for directory in options.path for name in names]
    elif program in ("flow", "post", "watch"):
        inputs = []
    else:
        inputs = [received(options, *message) for message in messages]
    return {"show": settings, "outcomes": [outcome(flow, message) for message in inputs]}


if __name__ == "__main__":
    logging.disable()
    asked = json.load(sys.stdin)
    json.dump({each: answer(each, asked["messages"], asked["names"]) for each in asked["configs"]}, sys.stdout)
