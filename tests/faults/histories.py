"""Random histories of files, with random misbehaviour, through poll, broker, subscribe and work, and on through two
watches, a winnow and a sender to a customer.

The rule: each file's last content is at the destination, or `status` is not ok and `why` names the file. And nothing
is ever stored that its source did not hold. Once the misbehaviour ends, all must arrive with no help. And each
file's story holds its own events, and no other's.
"""

import hashlib
import os
import random
import re
import signal
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import mkdtemp

from sr_poll.config.load import load
from sr_poll.operations.history import Search
from sr_poll.operations.inspect import why
from sr_poll.operations.jobs import with_log
from sr_poll.operations.status import everything, summaries
from sr_poll.service import daemon
from sr_poll.system.pidfile import Pidfile
from tests.faults.distribution import Customer
from tests.faults.partners import STYLES, TOKEN, FtpBox, SftpBox, Vault, WebSite
from tests.rig.commands import Program, files_below, run, tree
from tests.rig.processes import wait_until

WITNESS = Path(__file__).with_name("shim") / "witness.py"
PATIENCE = 150
SAYS_ALL_IS_WELL = r"announced at \S+"
FOLDERS = ("20270101", "20270102", "20270103")
NAMES = ("level.csv", "a.grib2", "CYUL_0600", "b c.nc")


def _answers(config, url):
    return [answer for story in why(config, url).stories for version in story.versions for _, answer in version.stops]


def _labels_read(version):
    done = ((feed, line.job) for line, feed, _ in version.lines if line.text == "read: done")
    return [with_log(feed, job)[1][-1].text.strip() for feed, job in done]


class History:
    def __init__(self, folder, broker, seed):
        self.folder, self.broker, self.random = Path(folder), broker, random.Random(seed)
        self.cleanup, self.events, self.collected = ExitStack(), [], set()
        self._clock = (time.time() - 30 * 3600) // 60 * 60
        self._paused, self._has_relay = [], seed % 2 == 0

    def __enter__(self):
        with ExitStack() as cleanup:
            self.vault = cleanup.enter_context(Vault())
            styles = self.random.sample(sorted(STYLES), 2)
            self.events.append(f"indexes: {styles}")
            self.sites = [WebSite(f"web{n}", cleanup, self.folder, style, self.vault) for n, style in enumerate(styles)]
            self.boxes = [FtpBox("ftp", cleanup), SftpBox("sftp", cleanup)]
            self.partners = [*self.sites, *self.boxes]
            self.distributors = self._distributors(box := SftpBox("customer", cleanup))
            self.customer = cleanup.enter_context(closing(Customer(box.root / "pub")))
            self.programs = self._programs()
            for program in (*self.distributors, *self.programs):
                cleanup.callback(daemon.stop, Pidfile(program.state))
                program.run("start")
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def play(self, rounds):
        for number in range(rounds):
            for partner in self.partners:
                offered = partner.faults_on_offer
                partner.misbehave(self.random.sample(offered, min(len(offered), self.random.choice((0, 1, 1, 2)))))
                if partner is self.sites[0] and number == 1:  # so that every history has messages taken ahead
                    partner.misbehave({*partner.faults, "slow"})
                self.events.append(f"{partner.name}: {sorted(partner.faults)}")
            for _ in range(14):
                self.random.choices((self._write, self._pause_an_upload, self._wait, self._kill), (16, 3, 4, 1))[0]()
            self._until(lambda: not self._unexplained(), "neither delivered nor explained", self._unexplained)
            self._kill(self.distributors)
            self._finish_uploads()
            self._until(lambda: not self._unexplained(), "neither delivered nor explained", self._unexplained)
            for partner in self.partners:
                partner.misbehave(())
            self.events.append("all behave")
            self._until(lambda: not self._undelivered(), "not delivered", self._undelivered)
        self._lose_a_queue()
        self._until(lambda: not self._unsent(), "not at the customer's", self._unsent)
        self._until(lambda: not self._troubles(), "not ok", self._troubles)
        self._until(lambda: not self._untold(), "not told", self._untold)
        self._check_each_story_is_its_own()
        assert not [seen for seen in self.vault.seen if TOKEN in str(seen[2])], "a token leaked"
        assert "Traceback" not in "".join(each.log() for each in self._all()), self._story()

    def _lose_a_queue(self):
        """The one misbehaviour that needs an operator, who does what `status` says."""
        partner, poller = self.random.choice(self.partners), self.programs[-1]
        fetcher, path = self.fetchers[partner], f"{FOLDERS[0]}/lost.nc"
        queue, admin = load("subscribe", fetcher.name).settings.queue_name, self.broker.connect()
        self.events.append(f"{partner.name}: {path} is lost with the queue of {fetcher.name}")
        fetcher.run("stop")
        partner.write(path, f"{partner.name} {path} 0\n".encode() + self.random.randbytes(2000), self._later())
        poller.wait(lambda: "announced at" in run("sr", "why", "lost.nc", expect=None).stdout, PATIENCE)
        for relay in self.relays:
            relay.wait(lambda relay=relay: "lost.nc" in relay.log() and not relay.status()["backlog"], PATIENCE)
        assert admin.delete_queue(queue, force=True)
        fetcher.run("start")
        fetcher.wait(lambda: "sr_poll replay" in fetcher.run("status", expect=None).stdout, PATIENCE)
        fetcher.run("status", expect=1)
        poller.run("replay", "--missing")
        fetcher.run("dismiss")
        self._until(lambda: not self._undelivered(), "not delivered by a replay", self._undelivered)

    def _programs(self):
        broker, inbox = [f"broker {self.broker.url}", f"exchange {self.broker.exchange}"], self.folder / "in"
        for name in ("in", "done"):
            (self.folder / name).mkdir()
        (self.folder / "landings").touch()
        steps = ["steps:", "  - name: read", "    run: head -n 1"]
        work = Program("work", "stage", f"watch: [{inbox}]", f"move_to: {self.folder}/done", *steps, suffix=".yaml")
        self.broker.connect().declare_exchange(self.broker.exchange)
        self.fetchers, environment = {}, {"FAULT_LANDINGS": str(self.folder / "landings")}
        self.relays, downstream = [], broker
        if self._has_relay:
            exchange = f"{self.broker.exchange}_relayed"
            self.broker.connect().declare_exchange(exchange)
            self.relays = [Program("sarra", "relay", *broker, "notify_only on", f"post_exchange {exchange}")]
            self.relays[0].run("setup")
            downstream = [broker[0], f"exchange {exchange}"]
        common = [*downstream, "work stage", f"plugin {WITNESS}", f"directory {inbox}"]
        for name, partners, lines in (
            ("sites", self.sites, ["instances 2", "prefetch 2", "accept http.*"]),
            ("boxes", self.boxes, ["delete on", "delete_after 1h", "accept s?ftp.*"]),
        ):
            fetcher = Program("subscribe", name, *common, *lines, environment=environment)
            fetcher.run("setup")
            self.fetchers |= dict.fromkeys(partners, fetcher)
        feeds = [line.replace(" ", ": ", 1) for line in (*broker, "sleep 0.3", "settle 0.2")] + ["feeds:"]
        for partner in self.partners:
            lines = [f"destination: {partner.url}", *partner.lines, f"directory: {partner.path}/pub"]
            feeds += [
                f"  - name: {partner.name}",
                *(f"    {line}" for line in lines),
                "    reject: '.*done'",
                "    accept: '.*'",
            ]
        poller = Program("poll", "partners", *feeds, suffix=".yaml")
        return [work, *dict.fromkeys(self.fetchers.values()), *self.relays, poller]

    def _distributors(self, customer):
        (outgoing := self.folder / "outgoing").mkdir()
        broker, watched, once = f"broker {self.broker.url}", *(f"{self.broker.exchange}_{each}" for each in "wo")
        sending = f"base_dir {outgoing}", f"destination {customer.url}", f"directory {customer.path}/pub", "accept .*"
        watching = f"exchange {watched}", f"path {outgoing}", f"post_base_dir {outgoing}", "settle 0.2"
        return [
            Program("sender", "customer", broker, f"exchange {once}", *sending),
            Program("winnow", "once", broker, f"exchange {watched}", f"post_exchange {once}"),
            *(Program("watch", f"outgoing{number}", broker, *watching) for number in range(2)),
        ]

    def _all(self):
        return *self.programs, *self.distributors

    def _version(self):
        partner, path = self.random.choice(self.partners), "/".join(map(self.random.choice, (FOLDERS, NAMES)))
        if partner.latest and self.random.random() < 0.4:
            path = self.random.choice(sorted(partner.latest))
        before = partner.latest.get(path)
        size = len(before) if before and self.random.random() < 0.5 else int(2 ** self.random.uniform(7, 16))
        label = f"{partner.name} {path} {len(self.events)}\n".encode()
        return partner, path, label + self.random.randbytes(size - len(label))

    def _later(self):
        self._clock += self.random.choice((60, 67, 133, 900))
        return self._clock

    def _write(self):
        partner, path, data = self._version()
        if partner.may_write(path):
            self.events.append(f"{partner.name}: {path} has {len(data)} bytes")
            partner.write(path, data, self._later())

    def _pause_an_upload(self):
        partner, path, data = self._version()
        if partner.may_write(path):
            self.events.append(f"{partner.name}: {path} has half of {len(data)} bytes")
            partner.write(path, data[: len(data) // 2], self._later(), is_whole=False)
            self._paused.append((partner, path, data))

    def _finish_uploads(self):
        while self._paused:
            partner, path, data = self._paused.pop()
            self.events.append(f"{partner.name}: {path} is whole")
            partner.write(path, data, self._later())

    def _wait(self):
        time.sleep(self.random.uniform(0.1, 0.8))

    def _kill(self, programs=None):
        program = self.random.choice(programs or self.programs)
        self.events.append(f"a worker of {program.name} is killed")
        with suppress(ProcessLookupError):
            os.kill(Pidfile(program.state).notes()["workers"][0], signal.SIGKILL)

    def _collect(self):
        """As the next stage does. Names recur, so each file gets a directory of its own."""
        for file in files_below(self.folder / "done"):
            if ".sr_work" not in file.parts and ".srpart-" not in file.name:
                taken = file.replace(Path(mkdtemp(dir=self.folder / "outgoing"), file.name))
                self.collected.add((file.name, hashlib.sha256(taken.read_bytes()).hexdigest()))

    def _check_nothing_is_invented(self):
        held = {
            (path.rpartition("/")[2], hashlib.sha256(data).hexdigest())
            for partner in self.partners
            for data, path in partner.held.items()
        }
        landed = {tuple(line.rsplit(" ", 1)) for line in (self.folder / "landings").read_text().splitlines()}
        stored = landed | self.collected | self.customer.seen
        assert stored <= held, f"stored: {stored - held}\n{self._story()}"

    def _unsent(self):
        return sorted(self.collected - self.customer.seen)

    def _undelivered(self):
        return [
            (partner, path)
            for partner in self.partners
            for path, data in partner.latest.items()
            if data and (path.rpartition("/")[2], hashlib.sha256(data).hexdigest()) not in self.collected
        ]

    def _unexplained(self):
        return [(partner, path) for partner, path in self._undelivered() if not self._is_explained(partner, path)]

    def _is_explained(self, partner, path):
        """By a job that waits, or by a pass that fails."""
        url, fetcher = f"{partner.url}{partner.path}/pub/{path}", self.fetchers[partner]
        if summaries("subscribe", fetcher.name)[0].health != "ok" and any(
            answer.file == url and answer.state in ("pending", "failed") and "delete" not in answer.text
            for answer in _answers(load("subscribe", fetcher.name), url)
        ):
            return True
        (feed,) = (feed for feed in summaries("poll", "partners") if feed.feed == partner.name)
        (config,) = (config for config in load("poll", "partners").members if config.feed == partner.name)
        return feed.health != "ok" and any(
            answer.file.endswith(path) and answer.state != "absent" and not re.fullmatch(SAYS_ALL_IS_WELL, answer.text)
            for answer in _answers(config, url)
        )

    def _stories(self):
        search = Search(everything())
        for partner in self.partners:
            for path in partner.latest:
                (story,) = search.story(f"{partner.url}{partner.path}/pub/{path}")
                yield partner, path, story

    def _untold(self):
        """Those whose last content no version shows as downloaded and then read."""
        return [
            (partner, path, story.as_json())
            for partner, path, story in self._stories()
            if not any(
                {"downloaded", "done"} <= {answer.state for _, answer in version.stops}
                and partner.latest[path].partition(b"\n")[0].decode() in _labels_read(version)
                for version in story.versions
            )
        ]

    def _check_each_story_is_its_own(self):
        """A file's first line names it, and that is what its step prints."""
        jobs = []
        for partner, path, story in self._stories():
            told = f"{story.as_json()}\n{self._story()}"
            for version in story.versions:
                assert all(label.startswith(f"{partner.name} {path} ") for label in _labels_read(version)), told
                for feed, answer in version.stops:
                    assert feed.feed == partner.name or not feed.traits.polls, told
                    assert answer.file == story.url or not feed.traits.consumes, told
                jobs += {(feed.label, line.job) for line, feed, _ in version.lines if line.job}
        assert jobs and len(jobs) == len(set(jobs)), "a job is in two stories"

    def _troubles(self):
        feeds = [feed for program in self._all() for feed in summaries(program.kind, program.name)]
        return [(feed.label, feed.health, feed.troubles) for feed in feeds if feed.health != "ok"]

    def _until(self, condition, complaint, culprits):
        def holds():
            time.sleep(0.2)
            self._collect()
            self._check_nothing_is_invented()
            return condition()

        def explain():
            named = [(getattr(who, "name", who), *rest) for who, *rest in culprits()]
            return f"{complaint}: {named}\nleft in the inbox: {sorted(tree(self.folder / 'in'))}\n{self._story()}"

        wait_until(holds, PATIENCE, explain)

    def _story(self):
        logs = (f"--- {program.name}\n{program.log()[-3000:]}" for program in self._all())
        return "\n".join([*self.events, *logs])
