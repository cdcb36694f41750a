"""The sample listings and their recorded answers."""

import json
from datetime import datetime
from pathlib import Path

from sr_poll.model import DAY, MINUTE, SECOND, Page

SAMPLES = Path(__file__).parents[1] / "listing" / "samples"
PRECISIONS = {None: 0, "second": SECOND, "minute": MINUTE, "day": DAY}


def instant(text):
    """Seconds since the epoch for an ISO date, in UTC unless it names an offset."""
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else datetime.fromisoformat(moment.isoformat() + "Z")).timestamp()


class Sample:
    def __init__(self, name):
        path = SAMPLES / f"{name}.expected.json"
        self.facts = json.loads(path.read_text(encoding="utf-8"))
        self.data = (path.parent / self.facts["listing"]).read_bytes()
        self.now = instant(self.facts["now"])

    @property
    def page(self):
        return Page(self.facts["base_url"], self.facts["content_type"], self.data)

    def check(self, listing):
        assert not listing.unreadable
        assert sorted(entry.name for entry in listing.entries) == sorted(want["name"] for want in self.facts["entries"])
        found = {entry.name: entry for entry in listing.entries}
        for want in self.facts["entries"]:
            entry = found[want["name"]]
            assert entry.kind in (want["kind"], want.get("kind_alt")), entry
            assert entry.size_exact == want["size_exact"], entry
            assert entry.size == want["size"] or (not entry.size_exact and abs(entry.size - want["size"]) <= 1), entry
            assert entry.mtime in (instant(want["mtime"]), instant(want.get("mtime_alt", want["mtime"]))), entry
            assert entry.precision == PRECISIONS[want["mtime_precision"]], entry
            assert entry.mode == (want["mode"] and int(want["mode"], 8)), entry
            assert (entry.target, entry.url) == (want.get("target"), want.get("url")), entry
