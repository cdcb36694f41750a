"""`file_age_max` and `file_age_min`, where a date's order, its zone and the server's clock may all be in doubt."""

import math
import posixpath
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from sr_poll.config.model import Config
from sr_poll.errors import RemoteError, Unsupported, stops_everything
from sr_poll.model import CLOCK_SLACK, HOUR, SECOND, WIDEST_ZONE, Entry
from sr_poll.poll import change
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.change import Change
from sr_poll.poll.questions import Questions, Subject
from sr_poll.poll.reader import DirectoryView, Reader, Visit
from sr_poll.poll.rechecks import RecheckPolicy
from sr_poll.poll.unannounced import Unannounced
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts

FARTHEST_WEST = 12 * HOUR


def zone_stands(config: Config, address: FeedAddress) -> bool:
    """Some FTP servers answer MDTM in local time, so there an answer does not overrule a written `timezone`."""
    return "timezone" in config.origins and not address.on_the_web


class Ages:
    """A file is too old only if it is so by every reading that the server has not ruled out."""

    def __init__(self, config: Config, reader: Reader, rechecks: RecheckPolicy, facts: Facts) -> None:
        self._reader, self._rechecks, self._facts, settings = reader, rechecks, facts, config.settings
        self._oldest, self._youngest = settings.file_age_max, settings.file_age_min
        self._zone = settings.timezone
        self._zone_is_written = "timezone" in config.origins
        self._zone_stands = zone_stands(config, reader.address)
        self._lag: float = facts.get("lag", 0)  # the server's clock has been seen to be at least this far behind
        chosen = [(each.pattern, [(rule.accept, rule.pattern) for rule in each.rules]) for each in config.directories]
        reach = (settings.destination, settings.chmod, settings.prune, settings.recursive, settings.max_depth)
        self._selection = zlib.crc32(ascii((chosen, reach)).encode()) if self._oldest else None

    def save(self, covered: bool) -> None:
        """After a pass. Once one has covered these rules, an old file with no sighting is one that has just come."""
        if self._oldest or self._facts.get("sighted") is not None:
            self._facts.set("lag", self._lag)
            if covered or not self._oldest:
                self._facts.set("sighted", self._selection)

    def latest(self, view: DirectoryView, entry: Entry, now: float, ahead: float = HOUR) -> float:
        """When it may have been written, going by the listing. A reading over `ahead` of now yields to another."""
        times = self._readings(view, entry)
        return max([time for time in times if time <= now + ahead] or times) + entry.precision

    def is_too_young(self, view: DirectoryView, entry: Entry, now: float) -> bool:
        if not self._youngest or entry.mtime is None:
            return False
        return now - (self.latest(view, entry, now, CLOCK_SLACK) + self._lag - SECOND) < self._youngest

    def is_still_too_old(self, entry: Entry, unannounced: Unannounced, now: float) -> bool:
        """This is all that an old file costs after its first pass."""
        written = unannounced.of(entry).written
        return written is not None and now - written - self._lag > (self._oldest or math.inf)

    def too_old(
        self,
        view: DirectoryView,
        subjects: Sequence[Subject],
        questions: Questions,
        unannounced: Unannounced,
        now: float,
    ) -> dict[str, bool]:
        """The names, each with whether it came while we watched. The server is asked about a version only once."""
        if not self._oldest:
            return {}
        limit, old, open_cases = now - self._oldest, {}, []
        for entry, known in subjects:
            if entry.mtime is None:
                continue
            sighting = unannounced.of(entry)
            if sighting.written is not None:
                if self.is_still_too_old(entry, unannounced, now):
                    old[entry.name] = bool(sighting.arrived)
                continue
            latest = self.latest(view, entry, now)
            if entry.other_mtime is None:
                self._lag = min(self._lag, max(0, now - latest + entry.precision))
            elif min(self._readings(view, entry)) + entry.precision < limit:
                open_cases.append((entry, known))
                continue
            if latest + self._lag < limit:
                open_cases.append((entry, known))
        if open_cases:
            old |= self._look_into(view, open_cases, questions, unannounced, now, limit)
        return old

    def _look_into(
        self,
        view: DirectoryView,
        cases: Sequence[Subject],
        questions: Questions,
        unannounced: Unannounced,
        now: float,
        limit: float,
    ) -> dict[str, bool]:
        covered: float = self._facts.get(Fact.COVERED, 0) if self._facts.get("sighted") == self._selection else 0
        arrivals = {
            entry.name
            for entry, known in cases
            if covered and _is_another_version(unannounced.sightings.get(entry.name) or known, entry, limit)
        }
        questions.ask(
            (entry, known)
            for entry, known in cases
            if self.latest(view, entry, now) + self._doubt(view, entry, entry.name in arrivals) >= limit
        )
        directory_time, old = cache(lambda: self._directory_time(view)), {}
        for entry, known in cases:
            written, arrived = self._written(view, entry, questions, now), entry.name in arrivals
            changed_at = (
                self._came_at(written, directory_time(), now) if arrived and written + self._lag < limit else None
            )
            # The server dated its directory when the file came. If that is before our last pass, it is behind.
            if changed_at is not None and changed_at < covered:
                if known is None and covered - changed_at < WIDEST_ZONE:
                    self._lag = max(self._lag, covered - changed_at)
                written += now - changed_at
            unannounced.note(entry.name, unannounced.of(entry)._replace(written=written, arrived=arrived))
            if written + self._lag < limit:
                old[entry.name] = arrived
        return old

    def _readings(self, view: DirectoryView, entry: Entry) -> list[float]:
        shift, listed = 0 if view.has_own_time(entry) else self._rechecks.shift, change.readings(entry)
        if self._zone_stands and entry.name in view.resolved and not view.own_times:  # a link has its target's MDTM
            return [*listed, *(time - _offset(self._zone, time) for time in listed)]
        return [time - shift for time in listed] + (listed if shift and self._zone_stands else [])

    def _doubt(self, view: DirectoryView, entry: Entry, arrived: bool) -> float:
        """By how much a mistaken zone could make it look older."""
        if view.has_own_time(entry):
            return 0
        if arrived or self._rechecks.seen_shift is None:
            return WIDEST_ZONE
        return HOUR if self._rechecks.shift or self._zone_is_written else 0  # the sample may be from the summer

    def _written(self, view: DirectoryView, entry: Entry, questions: Questions, now: float) -> float:
        answer, latest = questions.reply(entry.name).agreed, self.latest(view, entry, now)
        if answer and answer.mtime is not None:
            answered = answer.mtime + SECOND
            return max(answered, latest) if self._zone_stands and entry.other_mtime is None else answered
        zone_unknown = self._rechecks.seen_shift is None and not (self._zone_is_written or view.has_own_time(entry))
        return latest + FARTHEST_WEST * zone_unknown

    def _came_at(self, written: float, directory_time: float | None, now: float) -> float | None:
        """The server's time when the file came, as far as it shows. Without it, an FTP server may be in any zone."""
        if directory_time is not None:
            return max(written, directory_time)
        in_any_zone = self._reader.address.scheme in ("ftp", "ftps")
        return written if in_any_zone and now - written < FARTHEST_WEST + HOUR else None

    def _directory_time(self, view: DirectoryView) -> float | None:
        """The latest that the directory can have changed, by the server's clock."""
        (parent, name), reader = posixpath.split(view.visit.path), self._reader
        if view.visit.location or reader.address.scheme == "s3":
            return None
        try:
            if not reader.address.on_the_web:
                with suppress(Unsupported):
                    if (mtime := reader.site.stat(view.visit.path or "/").result().mtime) is not None:
                        return mtime + SECOND
            beside = reader.ask(Visit(parent, ())).result().entries if name else []
        except RemoteError as error:
            if stops_everything(error):
                raise
            return None
        own = next((entry for entry in beside if entry.name == name and entry.kind == "dir"), None)
        return max(self._readings(view, own)) + own.precision if own and own.mtime is not None else None


def _offset(zone: str, time: float) -> float:
    return (datetime.fromtimestamp(time, ZoneInfo(zone)).utcoffset() or timedelta()).total_seconds()


def _is_another_version(before: change.Version | None, entry: Entry, limit: float) -> bool:
    """An old file whose time is only shown otherwise has not just come."""
    if before is None:
        return True
    moved = change.compare(before, entry)
    if moved is Change.MAYBE and before.precision == entry.precision:
        return (entry.mtime or 0) > max(before.mtime or 0, limit - WIDEST_ZONE)
    return moved is Change.SURE
