"""What one message asks of a customer's server, as the requests that it takes, one after another."""

import hashlib
import logging
import os
import posixpath
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from sr_poll.config.model import Config
from sr_poll.config.patterns import marker_of
from sr_poll.errors import BadMessage, ChangedMeanwhile, Missing, RemoteError, Unreachable, Unsupported, Vetoed
from sr_poll.hooks import HookFile, Hooks
from sr_poll.identity import hashed, identity_of
from sr_poll.model import Announcement, Entry, Listed, to_bytes
from sr_poll.remote.sequence import Asking, follow
from sr_poll.remote.site import Upload
from sr_poll.remote.temporary_names import temporary_name
from sr_poll.send import local_files
from sr_poll.send.destination import Destination, for_plugin, on_site
from sr_poll.send.local_files import LocalFile
from sr_poll.store.jobs import MISSING_AT
from sr_poll.store.receipts import LINKED, MOVED, SENT, Receipt
from sr_poll.subscribe.deliver import OUTDATED
from sr_poll.subscribe.download.verify import WrongContent, digest_method
from sr_poll.subscribe.repeats import REPEAT
from sr_poll.subscribe.task import Result, State, Task
from sr_poll.system.files import is_inside
from sr_poll.wire.fields import pieces_of

log = logging.getLogger(__name__)

NEWER = "in a later version than was announced"
REMOVED = "removed"
DIRECTORY_MADE = "directory made"
NO_FILE = ""  # the upload of a file that is missing removes its temporary name, and does no more

Steps = Asking[None]


class Sending:
    """The pipeline's thread makes it and takes it to its first request. Whichever thread ends one makes the next."""

    def __init__(self, task: Task, config: Config, destination: Destination, hooks: Hooks) -> None:
        self.task, self._config, self._settings = task, config, config.settings
        self._destination, self._hooks = destination, hooks
        self._file, self._target = task.announcement, task.placement.target
        self._last = destination.receipt(self._target)
        self._last_of_other = task.other and destination.receipt(task.other.target)
        self._first: Future[Any] | None = None
        self._local: LocalFile | None = None
        self._found_at, self._is_newer = time.time(), False
        self._digest: str | None = None
        self._upload: Upload | None = None
        self.receipts: list[Receipt] = []  # for what it has changed there
        self.is_a_copy = False  # in place of a link

    @property
    def has_begun(self) -> bool:
        return not self._first or self._first.running() or self._first.done()

    @property
    def bytes_sent(self) -> int:
        return self._upload.sent if self._upload else 0

    @property
    def local_facts(self) -> os.stat_result | None:
        return self._local.facts if self._local else None

    def start(self, done: Callable[[], None]) -> None:
        """The task has ended when `done` is called."""
        self._first = follow(self._steps(), partial(self._ended, done))

    def cancel(self) -> None:
        """If it has not begun."""
        if self._first:
            self._first.cancel()

    def repost(self) -> Announcement:
        """What is there now."""
        file, other, destination = self._file, self.task.other, self._destination
        if self.task.state is State.DELIVERED:
            size = self.task.result.size
            file = file._replace(operation="file", other_path=None, size=size, listed=Listed(size, size_exact=True))
        elif other:
            file = file._replace(other_path=destination.announcement(file, other.target).path)
        if self._is_newer and self._local:
            checksum = file.checksum._replace(value=self._digest) if file.checksum and self._digest else None
            file = file._replace(mtime=self._local.facts.st_mtime, checksum=checksum)
        return destination.announcement(file._replace(content=None), self._target)

    def other_reposts(self) -> list[Announcement]:
        """A rename that took an upload is announced as a file, and as the removal of its old name."""
        if not (self.task.other and self.task.state is State.DELIVERED and self.receipts[1:]):
            return []
        old = self._old_name()
        version = hashed(to_bytes(f"{self.task.version} {REMOVED}"))
        facts: Any = {"published": old.published, "headers": old.headers, "priority": old.priority, "version": version}
        removal = Announcement(old.base_url, old.path, operation="remove", **facts)
        return [self._destination.announcement(removal, self.task.other.target)]

    def _ended(self, done: Callable[[], None], error: Exception | None) -> None:
        if error:
            self.task.fail(error)
        done()

    def _steps(self) -> Steps:
        operation, destination = self._file.operation, self._destination
        if reason := self._why_not():
            yield from self._remove_leftover()
            return self.task.end(State.SKIPPED, reason)
        if self._config.relays and destination.needs_home(self._target):
            destination.home = yield destination.site.home()
        if self.task.is_a_repeat:
            return self.task.end(State.SKIPPED, REPEAT)
        try:
            if self._hooks.sends("do_send") and (yield self._hooks.transfers.submit(self._by_plugin)):
                return None
            if operation in ("file", "hardlink"):
                yield from self._send()
            elif operation == "rename":
                yield from self._rename()
            elif operation == "link":
                yield from self._link()
            elif operation == "directory":
                yield from self._make_directory()
            else:
                yield from self._remove()
        except Vetoed as plugin:
            raise BadMessage(f"the plugin {plugin} says that it cannot be sent") from None
        except (Missing, WrongContent):
            yield from self._remove_leftover()
            if not (self._is_later(self._last) and self._is_ours(self._last)):
                raise
            if operation == "rename":
                yield from self._remove_old_name()
            self.task.end(State.SKIPPED, OUTDATED)
        return None

    # Whether to.

    def _why_not(self) -> str | None:
        task, file, last = self.task, self._file, self._last
        if file.operation in ("directory", "remove_directory") and not task.placement.mirror:
            return "ignored, as directories are not mirrored"
        if last and not self._is_ours(last) and task.job and last.at > task.received and self._is_later(last):
            return f"{OUTDATED}, of {last.whole_url}, for the same name"
        if file.operation != "file":
            return None
        if reason := self._why_too_old():
            return reason
        if last and self._is_ours(last) and not file.replay and file.content is None:
            went_early = last.outcome.endswith(NEWER) and last.at > (file.published or last.at)
            if (went_early or self._is_later(last)) and self._has_local_version(last):
                self.receipts.append(last._replace(published=file.published))
                return "not sent again, as the customer has had what the local file holds now"
        return None

    def _why_too_old(self) -> str | None:
        if self._settings.file_age_max and time.time() - self._mtime() > self._settings.file_age_max:
            log.warning("%s: dropped %s, which is older than `file_age_max`", self._config.label, self._file.url)
            return "dropped, as it is older than `file_age_max`"
        return None

    def _mtime(self) -> float:
        with suppress(Missing):
            return self._file.mtime or self._find().facts.st_mtime
        return self._file.published or self.task.received

    def _is_ours(self, receipt: Receipt | None) -> bool:
        return receipt is not None and receipt.source == self.task.source

    def _is_later(self, receipt: Receipt | None) -> bool:
        return receipt is not None and (receipt.published or 0) > (self._file.published or float("inf"))

    def _is_back(self, removed: Announcement, last: Receipt | None) -> bool:
        with suppress(BadMessage):  # it is no file of ours
            path = local_files.path_of(removed, self._settings)
            was_a_file = removed.operation != "remove_directory" and not (last and last.outcome == DIRECTORY_MADE)
            if was_a_file and os.path.isdir(path) and not os.path.islink(path):
                return False  # and the file is in that directory's way
            return os.path.lexists(path) if self._is_later(last) else local_files.is_back(path, removed.published)
        return False

    def _has_local_version(self, receipt: Receipt) -> bool:
        with suppress(Missing):
            facts = self._find().facts
            return receipt.outcome != REMOVED and (receipt.size, receipt.mtime) == (facts.st_size, facts.st_mtime)
        return False

    def _local_path(self) -> str:
        return local_files.path_of(self._file, self._settings)

    def _find(self) -> LocalFile:
        self._local = self._local or local_files.find(self._local_path(), self._settings)
        return self._local

    def _judge(self, digest: str | None) -> None:
        self._is_newer = local_files.is_newer(self._file, self._find().facts, digest, self._settings, self._found_at)
        self._digest = digest

    def _check(self, read: Entry) -> None:
        """The last word on what has been read, before the customer can see it."""
        file, local = self._file, self._local
        if file.content is not None:
            if file.size not in (None, read.size) or (
                read.tag and file.checksum and read.tag != file.checksum.value.lower()
            ):
                raise BadMessage("the inline content has another size or checksum than was announced")
        elif local and (read.size, read.mtime) != (local.facts.st_size, local.facts.st_mtime):
            raise ChangedMeanwhile(f"{local.path} changed while it waited for its turn")
        else:
            self._judge(read.tag)

    # Files.

    def _send(self) -> Steps:
        file, settings, site, path = self._file, self._settings, self._destination.site, on_site(self._target)
        if file.operation == "rename" and (reason := self._why_too_old()):
            self.task.end(State.SKIPPED, reason)
            return
        upload = self._upload = self._prepared()
        if (marker := self._marker(self._target)) and settings.inflight == "none":
            with suppress(Missing):  # or it would vouch for half of the new version
                yield site.remove(marker)
        try:
            if not (self._hooks.sends("do_put") and file.content is None and (yield from self._put_by_plugin())):
                yield site.upload(path, upload)
        except FileNotFoundError:
            raise Missing(f"there is no local file {self._local_path()}") from None
        if marker:
            yield site.upload(marker, Upload(b"", 0, "none", upload.mode, directory_mode=settings.chmod_dir))
        self._end_as_sent(upload.size_hint)

    def _remove_leftover(self) -> Steps:
        """A kill may have cut short an earlier try, and this one has nothing to write over what that left."""
        task, destination = self.task, self._destination
        may_be_left = task.again and not task.line.startswith(MISSING_AT) and destination.is_built_in
        if may_be_left and self._file.operation in ("file", "hardlink", "rename", "link"):
            with suppress(FileNotFoundError):
                yield destination.site.upload(on_site(self._target), Upload(NO_FILE, 0, self._settings.inflight))

    def _prepared(self) -> Upload:
        file, settings, method = self._file, self._settings, digest_method(self._file)
        if file.content is None:
            path, facts = self._find()
            self._judge("" if method else None)
            upload, mtime = Upload(path, facts.st_size, inode=(facts.st_dev, facts.st_ino)), facts.st_mtime
        else:
            content = b"".join(pieces_of(file.content))
            upload, mtime = Upload(content, len(content)), file.mtime or time.time()
        upload.inflight, upload.directory_mode = settings.inflight, settings.chmod_dir
        upload.mode = settings.mode_for(file.mode) or None
        upload.times = (file.atime or mtime, mtime) if settings.preserve_time else None
        upload.digest, upload.check = method, self._check
        return upload

    def _marker(self, target: str) -> str | None:
        directory, name = posixpath.split(on_site(target))
        pattern = self._settings.done_file
        return pattern and posixpath.join(directory, marker_of(pattern, name))

    def _end_as_sent(self, size: int | None) -> None:
        self._end(State.DELIVERED, NEWER if self._is_newer else "", f"{SENT} {NEWER}" if self._is_newer else SENT, size)

    def _end(self, state: State, text: str, on_receipt: str | None = None, size: int | None = None) -> None:
        url, facts = self._destination.url(self._target), self.local_facts
        self.task.end(state, text, Result(url, size, (self._destination.origin,)))
        local_size, mtime = (facts.st_size, facts.st_mtime) if facts else (None, None)
        self.receipts.append(self.task.receipt(url, on_receipt or text, time.time(), local_size, mtime=mtime))

    # Plugins.

    def _by_plugin(self) -> bool:
        """False leaves it to us."""
        file = self._file
        is_a_file = file.operation in ("file", "hardlink")
        if not self._call("do_send", self._target, is_a_file and file.content is None):
            return False
        if is_a_file:
            self._end_as_sent(self._local.facts.st_size if self._local else file.size)
        else:
            self._end(State.APPLIED, f"{file.operation} sent", REMOVED if file.operation.startswith("remove") else None)
        return True

    def _put_by_plugin(self) -> Asking[bool]:
        """It moves the bytes, and all else is ours."""
        site, path, settings = self._destination.site, on_site(self._target), self._settings
        name = (
            path
            if settings.inflight == "none"
            else temporary_name(self._destination.origin, path, settings.inflight, 0)
        )
        yield site.make_directory(posixpath.dirname(name), settings.chmod_dir)
        if not (yield self._hooks.transfers.submit(partial(self._call, "do_put", name, True))):
            return False
        if name != path:
            if (size := (yield site.stat(name)).size) not in (None, wanted := self._find().facts.st_size):
                raise RemoteError(f"the do_put plugin has written {size:,} of {wanted:,} bytes")
            yield site.rename(name, path, settings.chmod_dir)
        return True

    def _call(self, hook: str, target: str, reads_the_file: bool) -> bool:
        """A plugin opens the file itself, so that is checked before, and must be the same afterwards."""
        path = local_files.real_path(self._local_path(), self._settings)
        local_files.real_path(f"{self._settings.base_dir}/{self._file.path}", self._settings)  # as sr3's spell it
        if reads_the_file:
            self._local, self._found_at, digest = None, time.time(), None
            path = self._find().path
            if method := digest_method(self._file):
                with open(path, "rb") as content:
                    digest = hashlib.file_digest(content, method).hexdigest()
            self._judge(digest)
        shown = HookFile(self._file, for_plugin(target), self.task.job is not None, local_path=path)
        is_sent = self._hooks.send(hook, shown)
        with suppress(FileNotFoundError):  # the plugin may have moved it away
            if is_sent and reads_the_file and os.stat(path).st_mtime_ns != self._find().facts.st_mtime_ns:
                raise ChangedMeanwhile(f"{path} changed while it was being sent")
        return is_sent

    # All else.

    def _rename(self) -> Steps:
        """A file is renamed there only if the customer is known to have this very version under the old name."""
        other, last = self.task.other, self._last_of_other
        if other is None:
            raise BadMessage("the rename does not name its other path")
        path = self._local_path()
        if os.path.islink(path):
            yield from self._link()
        elif os.path.isdir(path):
            yield from self._rename_directory(other.target)
            return
        elif other.target == self._target or self._settings.done_file or not (last and self._has_local_version(last)):
            yield from self._send()
        else:
            try:
                yield self._destination.site.rename(
                    on_site(other.target), on_site(self._target), self._settings.chmod_dir
                )
            except (Missing, Unsupported):
                yield from self._send()
            else:
                self._end(State.APPLIED, MOVED)
                self._note_old_name()
                return
        yield from self._remove_old_name()

    def _rename_directory(self, before: str) -> Steps:
        if not self.task.placement.mirror:
            return self.task.end(State.SKIPPED, "ignored, as directories are not mirrored")
        try:
            yield self._destination.site.rename(on_site(before), on_site(self._target), self._settings.chmod_dir)
        except (Missing, Unsupported):
            with suppress(Missing):
                if (yield self._destination.site.list(on_site(before))).entries:
                    text = f"the directory {before} cannot be renamed there; announce its files again"
                    raise BadMessage(text) from None
            return self.task.end(State.SKIPPED, "not renamed, as the customer has no such directory")
        return self._end(State.APPLIED, MOVED)

    def _old_name(self) -> Announcement:
        return self._file._replace(path=self._file.other_path or "")

    def _remove_old_name(self) -> Steps:
        other, last = self.task.other, self._last_of_other
        old = self._old_name()
        is_anothers = last and last.source != identity_of(old)
        if other and other.target != self._target and not (is_anothers or self._is_back(old, last)):
            yield from self._remove_file(other.target)
            self._note_old_name()

    def _note_old_name(self) -> None:
        """So that what is still owed under that name is seen to be outdated."""
        assert self.task.other
        old, url = self._old_name(), self._destination.url(self.task.other.target)
        receipt = self.task.receipt(url, REMOVED, time.time())
        names: Any = {
            "name": posixpath.basename(old.path),
            "url": old.url,
            "path": old.path,
            "identity": identity_of(old),
        }
        self.receipts.append(receipt._replace(**names))

    def _link(self) -> Steps:
        """Where there can be no such link, the customer gets the file that it leads to."""
        path, placement = self._local_path(), self.task.placement
        text = local_files.link_text(path, self._settings)
        end = posixpath.normpath(posixpath.join(posixpath.dirname(self._target), text))
        if is_inside(end, placement.root) and (placement.mirror or "/" not in text):
            with suppress(Unsupported):
                yield self._destination.site.link(on_site(self._target), text, directory_mode=self._settings.chmod_dir)
                self._file = self._file._replace(other_path=text)
                return self._end(State.APPLIED, LINKED)
        self.is_a_copy = True
        if not os.path.isfile(path):
            return self.task.end(State.SKIPPED, "not sent: it cannot be a link there, and leads to no file here")
        facts = self._find().facts
        self._file = self._file._replace(size=facts.st_size, mtime=facts.st_mtime, checksum=None, mode=None)
        return (yield from self._send())

    def _make_directory(self) -> Steps:
        yield self._destination.site.make_directory(on_site(self._target), self._settings.chmod_dir)
        self._end(State.APPLIED, DIRECTORY_MADE)

    def _remove(self) -> Steps:
        site, path, last = self._destination.site, on_site(self._target), self._last
        if last and last.outcome != REMOVED and not self._is_ours(last):
            return self.task.end(State.SKIPPED, "not removed, as the file of that name came from elsewhere")
        if self._is_back(self._file, last):
            return self.task.end(State.SKIPPED, OUTDATED)
        try:
            if self._file.operation == "remove":
                yield from self._remove_file(self._target)
            else:
                with suppress(Missing):
                    yield site.remove_directory(path)
        except RemoteError as error:
            if isinstance(error, Unreachable) or (yield site.stat(path)).kind != "dir":
                raise
            if (yield site.list(path)).entries:
                if self._file.operation == "remove":  # no file has that name, so what is owed under it is outdated
                    self.receipts.append(self.task.receipt(self._destination.url(self._target), REMOVED, time.time()))
                return self.task.end(State.SKIPPED, "not removed, as it is not empty")
            yield site.remove_directory(path)  # v2 announces a directory's removal as it does a file's
        return self._end(State.APPLIED, "", REMOVED)

    def _remove_file(self, target: str) -> Steps:
        for path in filter(None, (self._marker(target), on_site(target))):
            with suppress(Missing):
                yield self._destination.site.remove(path)
