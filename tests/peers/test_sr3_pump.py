"""The same for the programs that push: a watch or a post, a shovel, a winnow and a sender, each among sr3's others."""

import os
import subprocess

import pytest

from tests.peers.test_sr3_chain import CONSUMERS, follow_the_page, start_theirs
from tests.rig.commands import put, run, tree
from tests.rig.peers import SR3, peer_program
from tests.rig.processes import wait_until
from tests.rig.pump import content, difference

NAMES = ["a/{}.txt", "a/deep/er/{}.grib2", "a/{}.tmp", "b/{}.txt", "b/{}.skip"]
SENT = ["radar/{}.txt", "grib2/{}.grib2", "radar/b/{}.txt"]


class Chain:
    def __init__(self, pump, home, tmp_path):
        self.out, self.far, self.wanted, self._home = tmp_path / "out", pump.sources["sftp"], {}, home
        for name in NAMES:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        url, exchanges = pump.poster.url, [pump.new_exchange() for _ in range(3)]
        self.taps = {
            program: pump.tap(name) for program, name in zip(("shovel", "winnow", "sender"), exchanges, strict=True)
        }
        self.posting = (
            f"post_broker {url}; post_exchange {exchanges[0]}; post_baseUrl file:{self.out}; post_baseDir {self.out};"
            "reject .*tmp$"
        )
        self.configs = {
            "sender": f"broker {url}; exchange {exchanges[2]}; sendTo {self.far.url}/; baseDir {self.out};"
            rf"mirror off; directory {self.far.path}/${{1}}; accept .*\.(grib2);"
            f"directory {self.far.path}/${{CONFIG}}; accept .*/a/[^/]*txt; mirror on",
            "winnow": f"broker {url}; exchange {exchanges[1]}; post_broker {url}; post_exchange {exchanges[2]}",
            "shovel": f"broker {url}; exchange {exchanges[0]}; post_broker {url}; post_exchange {exchanges[1]};"
            "reject .*skip$",
        }
        self.peers = {each: start_theirs(pump, home, each, lines) for each, lines in self.configs.items()}

    def write(self, batch):
        self.wanted.update({name.format(batch): content(name.rpartition(".")[2] + batch) for name in SENT})
        return [put(self.out, name.format(batch), content(name.rpartition(".")[2] + batch), None) for name in NAMES]

    def all_arrive(self):
        def found():
            return {name: data for name, data in tree(self.far.root).items() if "ready" not in name}

        def explain():
            logs = [log.read_text()[-2000:] for log in self._home.glob(".local/state/sr_poll/*/*/log")]
            return f"{difference(found(), self.wanted)} {logs} {self.peers['sender'].output()[-2000:]}"

        wait_until(lambda: found() == self.wanted, 40, explain)

    def has_for(self, program, batch):
        return sum(batch.encode() in message.body for message in self.taps[program].messages) >= len(SENT)


@pytest.mark.parametrize("program", ["watch", "shovel", "winnow", "sender"])
def test_ours_takes_over_unedited_and_the_tree_is_the_same(pump, home, tmp_path, program):
    chain = Chain(pump, home, tmp_path)
    watch = chain.peers["watch"] = start_theirs(pump, home, "watch", f"{chain.posting}; sleep 0.1; path {chain.out}")
    watch.wait(lambda: put(chain.out, "ready.skip", b"", age=None) and chain.taps["shovel"].messages)
    chain.write("theirs")
    chain.all_arrive()

    def between():
        chain.write("between")
        watch.wait(lambda: chain.has_for("shovel" if program == "watch" else program, "between"))

    heading = "### A watch of sr3" if program == "watch" else CONSUMERS
    places = follow_the_page(heading, program, chain.peers[program], between)
    chain.write("later")
    chain.all_arrive()
    run("sr", "status", f"{program}/radar", environment=places)


def test_our_post_takes_their_config_and_the_tree_is_the_same(pump, home, tmp_path):
    chain = Chain(pump, home, tmp_path)
    put(home, ".config/sr3/post/radar.conf", chain.posting.replace(";", "\n").encode())
    put(home, ".config/sr3/credentials.conf", next(home.glob("peers/*/.config/sr3/credentials.conf")).read_bytes())
    argv = [peer_program(SR3, "sr3_post"), "--config", "radar", "--path", *chain.write("theirs")]
    subprocess.run(argv, env=os.environ | {"XDG_CACHE_HOME": str(home / ".cache")}, check=True, timeout=60)
    chain.all_arrive()
    run("sr_post", "--config", "radar", "--path", *chain.write("ours"))
    chain.all_arrive()
