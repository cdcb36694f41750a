"""Back ends that date one file differently: a time that comes round again at the same size is no change."""

import json
from collections.abc import Iterator

from sr_poll.model import HOUR, Entry
from sr_poll.poll import change
from sr_poll.store.record import Known

MOST_TIMES = 6
WIDEST_GAP = HOUR  # a file that goes back further has been restored
_FIELDS = ("mtime", "precision", "tag", "shift", "stamp", "watch_from", "post_mtime")


def with_times_of(old: Known, new: Known) -> Known:
    """A new version, which remembers those that were announced at its size."""
    if old.size != new.size or (None not in (old.post_size, new.post_size) and old.post_size != new.post_size):
        return new
    near = [each for each in list(_announced(old)) or [old] if abs(_time(each) - _time(new)) < WIDEST_GAP]
    rows = [[getattr(each, field) for field in _FIELDS] for each in (*near, new)[-MOST_TIMES:]]
    return new._replace(other_times=json.dumps([False, rows])) if near else new


def was_listed_so(known: Known, entry: Entry) -> bool:
    return (
        entry.mtime is not None
        and entry.size == known.size
        and any((each.mtime, each.tag) == (entry.mtime, entry.tag) for each in _announced(known))
    )


def was_answered_so(known: Known, answer: Entry) -> bool:
    """A fresh version about which the server told nothing may have been rewritten within its minute."""
    versions = (each for each in _announced(known) if each.stamp or each.watch_from is None)
    is_comparable = answer.mtime is not None and change.same_size(known, answer)
    return is_comparable and any(change.only_shown_otherwise(each, answer) for each in versions)


def are_proven(known: Known) -> bool:
    """Until an answer has shown it, a minute that comes again may be a rewrite after the clocks went back."""
    return bool(known.other_times and json.loads(known.other_times)[0])


def proven(known: Known) -> Known:
    return known._replace(other_times=json.dumps([True, json.loads(known.other_times or "")[1]]))


def _announced(known: Known) -> Iterator[Known]:
    for row in json.loads(known.other_times)[1] if known.other_times else ():
        yield known._replace(**dict(zip(_FIELDS, row, strict=False)))


def _time(known: Known) -> float:
    return known.mtime or known.post_mtime or 0
