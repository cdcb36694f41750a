"""Checks a download against its announcement, and asks the source about one that disagrees."""

import os
import posixpath
import threading
import time
from concurrent.futures import Future

from sr_poll.config.settings import Settings
from sr_poll.errors import ChangedMeanwhile, RemoteError, Unsupported
from sr_poll.model import Announcement, Checksum, Entry
from sr_poll.runtime.remote_files import RemoteFile
from sr_poll.subscribe.download import agreement
from sr_poll.subscribe.download.agreement import Age, Fetched
from sr_poll.subscribe.download.partial import Partial
from sr_poll.subscribe.download.relisting import Relisting
from sr_poll.wire.checksums import DIGESTS

JUST_WRITTEN = 10.0
START = 2048  # bytes, in which a web page shows what it is

# Most verdicts need no question to the source, and no future of their own.
_AS_ANNOUNCED: Future[bool] = Future()
_NOT_AS_ANNOUNCED: Future[bool] = Future()
_AS_ANNOUNCED.set_result(True)
_NOT_AS_ANNOUNCED.set_result(False)


class WrongContent(RemoteError):
    """What came is not what was announced."""


class Verifier:
    """Safe from any thread."""

    def __init__(self, settings: Settings, relisting: Relisting) -> None:
        self._settings, self._relisting = settings, relisting

    def check(self, announcement: Announcement, fetched: Entry, partial: Partial, file: RemoteFile) -> Future[bool]:
        """Whether it is the very version that was announced. Ends with an error if it is not the file at all."""
        if self._settings.accept_size_wrong:
            return _NOT_AS_ANNOUNCED
        if agreement.is_plainly_the_file(announcement, fetched):
            return _AS_ANNOUNCED
        download = _download(announcement, fetched, partial)
        doubt = agreement.disagreement(download)
        if not doubt and download.age is not Age.NEWER:
            return _AS_ANNOUNCED
        if not doubt and download.expected.size == fetched.size:
            return _NOT_AS_ANNOUNCED
        verdict: Future[bool] = Future()

        def inquire() -> None:
            try:
                self._inquire(download, doubt, file)
            except Exception as error:
                verdict.set_exception(error)
            else:
                verdict.set_result(False)

        threading.Thread(target=inquire, name="verify", daemon=True).start()
        return verdict

    def _inquire(self, download: Fetched, doubt: str | None, file: RemoteFile) -> None:
        if agreement.is_newer_than_its_marker(download):
            raise WrongContent("it has been rewritten since its `done_file` came, and waits for the next")
        if doubt and not self._is_the_file_anyway(download, file):
            raise WrongContent(f"{doubt}; `accept_size_wrong on` would store it")
        mtime = download.fetched.mtime
        if mtime and abs(time.time() - mtime) < JUST_WRITTEN:
            # It has changed since it was announced, and only just, so we may have caught its writer halfway.
            time.sleep(self._settings.settle)
            self._check_it_held_still(download, doubt, file)

    def _is_the_file_anyway(self, download: Fetched, file: RemoteFile) -> bool:
        if agreement.is_beyond_appeal(download):
            return False
        if agreement.speaks_for_itself(download):
            return True
        return agreement.is_borne_out(download, self._relisting.entry(file.site, file.path))

    def _check_it_held_still(self, download: Fetched, doubt: str | None, file: RemoteFile) -> None:
        try:
            now, then = file.site.stat(file.path, file.query).result(), download.fetched
        except Unsupported:
            return
        # A web server may date each reply by the clock, so its time is held against it only where that was the proof.
        times_tell = not download.is_from_the_web or download.may_be_an_error or (doubt and not download.is_foreign)
        if now.size not in (None, then.size) or (times_tell and now.mtime not in (None, then.mtime)):
            raise ChangedMeanwhile("it is still being written")


def digest_method(announcement: Announcement) -> str | None:
    """Of its checksum, as hashlib names it, if that is a digest of the content."""
    method = announcement.checksum and announcement.checksum.method.replace("-", "_")
    return method if method in DIGESTS else None


def checksum_of(announcement: Announcement, partial: Partial, method: str) -> Checksum:
    """Raises if another was announced."""
    announced, digest = announcement.checksum, partial.digest()
    if not announced or announced.method not in DIGESTS:
        return Checksum(method, digest)
    if announced.value.lower() != digest:
        raise WrongContent(f"its {method} checksum is not the announced one")
    return announced


def _download(announcement: Announcement, fetched: Entry, partial: Partial) -> Fetched:
    download = Fetched(announcement, fetched, is_page=False)
    if download.expected.size != fetched.size and download.is_from_the_web:
        name, start = posixpath.normpath(announcement.path), os.pread(partial.descriptor, START, 0)
        return download._replace(
            is_page=agreement.is_web_page(name, start, fetched.media_type),
            is_notice=agreement.is_notice(name, start, fetched.media_type),
            is_refusal=agreement.is_refusal(name, start, fetched),
        )
    return download
