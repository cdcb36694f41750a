"""Makes home.tar.xz with the commands of a release that writes format 1. See README.md."""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

from tests.rig.faulty_sources import Scripted
from tests.store.format_1.partner import LARGE, Partner, oddly_named

HOME = Path("/tmp/format-1-home")
ARCHIVE = Path(__file__).with_name("home.tar.xz")
PASSWORD, KEY = "bobs-Password", "partners-Key"
NO_BROKER = ("-post_broker", "local:/dev/null/away.db")

CONFIGS = {
    "poll/partner.yaml": """
broker: 'local:'
settle: 0
destination: http://source.example/
feeds:
  - {name: files, directory: [/files, /a, /b], accept: '.*'}
  - {name: dated, directory: '/radar/${YYYYMMDD}', accept: '.*'}
  - {name: pinned, destination: 'https://secure.example/', directory: /pinned, accept: '.*'}
  - {name: paused, directory: /paused, accept: '.*'}
""",
    "poll/unbound.conf": """
broker local:
exchange xs_unbound
settle 0
destination http://source.example/
directory /unbound
accept .*
""",
    "poll/posts.conf": """
broker local:
destination http://source.example/
plugin posts
""",
    "poll/posts.py": f"""
import json


def do_poll(parent):
    for path in json.load(open("{HOME}/files.json")):
        if path.startswith("/posts/"):
            parent.post(None, parent.destination, path)
    return True
""",
    "subscribe/fetch.conf": f"""
broker local:
directory {HOME}/in
work decode
accept .*
""",
    "sarra/relay.conf": f"""
broker local:
exchange xs_local
subtopic files.#
directory {HOME}/www
reject .*(large|retry|aside).*
accept .*
post_broker local:
post_exchange xs_relayed
post_base_url http://relay.example/
""",
    "sarra/forward.conf": """
broker local:
exchange xs_local
subtopic a.#
notify_only on
post_broker local:
post_exchange xs_relayed
""",
    "work/decode.yaml": f"""
watch: [{HOME}/in]
settle: 0
retries: 0
mail_from: decode@example.org
steps:
  - name: count
    files: ['[\\s\\S]*']
    run: [sh, -c, 'printf "%s\\0" "$0" >> {HOME}/counted']
  - name: check
    after: count
    files: ['bad.*']
    run: [sh, -c, 'test -e {HOME}/mended']
    email: ops@example.org
""",
}


def announce(base_url, path):
    """As another publisher would. Ours leave a password out."""
    notice = f"{time.strftime('%Y%m%d%H%M%S.0', time.gmtime())} {base_url} {path}"
    fields = json.dumps(["xs_local", "v02.post.other", notice, {"sum": "0,0"}, "text/plain"])
    with closing(sqlite3.connect(HOME / ".local/state/sr_poll/local-broker.db")) as broker, broker:
        broker.execute("INSERT INTO message (queue, fields) VALUES ('q_local.sr_subscribe.fetch', ?)", [fields])


def live(run, partner):
    """Each round takes its files one stage less far than the round before."""

    def offer(*paths, pollers=("partner", "unbound", "posts"), flags=()):
        partner.files.update(paths)
        (HOME / "files.json").write_text(json.dumps(sorted(partner.files)))
        for name in pollers:
            run("poll", "once", name, *flags)

    today = time.strftime("/radar/%Y%m%d", time.gmtime())
    run("poll", "trust", "https://secure.example/")
    run("poll", "trust", "sftp://me@ssh.example/")
    for program in ("poll", "subscribe", "sarra"):
        run(program, "setup")

    partner.missing.add("/files/aside.dat")
    others = [f"{directory}/done.{directory[1:4]}" for directory in (today, "/pinned", "/paused", "/posts")]
    offer(*oddly_named("/files/done"), *oddly_named("/unbound/held"), *others, "/a/level.csv", "/files/bad.dat")
    offer("/files/aside.dat", "/keyed/done.key")
    announce(f"ftp://bob:{PASSWORD}@ftp.example/", "/../../unsafe.dat")  # set aside without a connection
    announce(f"http://source.example/?key={KEY}", "/keyed/done.key")
    for _ in range(3):
        run("subscribe", "once", "fetch", "-retry_ttl", "0.001")
    run("sarra", "once", "relay")
    run("sarra", "once", "forward")
    offer("/b/level.csv")
    run("subscribe", "once", "fetch")
    run("work", "once", "decode")

    partner.missing.update(oddly_named("/files/retry"), ["/keyed/retry.key"])
    partner.cuts = True
    offer(*oddly_named("/files/stored"), *oddly_named("/files/retry"), LARGE, "/keyed/retry.key")
    announce(f"http://source.example/?key={KEY}", "/keyed/retry.key")
    run("subscribe", "once", "fetch")
    run("sarra", "once", "relay", *NO_BROKER)

    offer(*oddly_named("/files/queued"), *oddly_named("/posts/queued-post"))

    waiting = [*oddly_named("/files/waiting"), *oddly_named("/posts/waiting-post"), f"{today}/waiting.gif"]
    offer(*waiting, pollers=("partner", "posts"), flags=NO_BROKER)
    run("poll", "pause", "partner", "--feed", "paused")


def main(commands):
    HOME.mkdir()
    try:
        for name, text in CONFIGS.items():
            (path := HOME / ".config/sarra" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.lstrip())
        (HOME / "in").mkdir()
        with Partner(HOME) as partner, Scripted(lambda sock: sock.sendall(b"421 later\r\n"), "smtp") as mail:
            environment = {"HOME": str(HOME), "PATH": os.defpath, "LANG": "C.UTF-8"} | partner.environment

            def run(program, *words):
                smtp = ["-smtp", mail.url] if program == "work" else []
                print(f"$ sr_{program}", *words, flush=True)
                subprocess.run([commands / f"sr_{program}", *words, *smtp], env=environment, cwd=HOME)

            live(run, partner)
        shutil.rmtree(HOME / ".ssh")
        save(commands)
    finally:
        shutil.rmtree(HOME)


def save(commands):
    private = re.compile(rf"{re.escape(str(commands.parent))}|\b{re.escape(socket.gethostname())}\b".encode())
    for path in HOME.rglob("*"):
        assert not (path.is_file() and private.search(path.read_bytes())), f"{path} tells of this machine"
    (HOME / "made_at").write_text(str(int(time.time())))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(HOME, ".", filter=_ownerless)


def _ownerless(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
