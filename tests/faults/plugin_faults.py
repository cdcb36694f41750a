"""Faults of a plugin, on one file. They need shim/bad_on_cue.py."""

from pathlib import Path


def _on_one_file(chain, name, words):
    node, traffic = chain.subscriber, chain.traffic
    traffic.write(name, 100)
    node.says(words)
    later = traffic.write()
    chain.wait(lambda: traffic.has_landed(later))
    assert not traffic.has_landed(name)
    Path(f"{chain.landings}.cured.{name}").touch()
    node.run("retry")
    chain.wait(lambda: traffic.has_landed(name))


def hangs(chain):
    """A plugin hangs on one file, before its download and after"""
    for hook in ("on_message", "on_file"):
        _on_one_file(chain, f"a.{hook}.hangs", f"failed in {hook}: it did not return")


def crashes(chain):
    """A plugin crashes the interpreter on one file"""
    _on_one_file(chain, "a.on_file.crashes", "crashed the worker 2 times")
