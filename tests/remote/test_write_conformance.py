"""What every protocol that writes must do, against real servers."""

import contextlib
import hashlib
import os
import random
import shutil
import time

import pytest

from sr_poll.errors import ChangedMeanwhile, Missing, RemoteError, Unsupported
from sr_poll.remote.site import Upload
from tests.remote.test_conformance import AWKWARD, Interrupted
from tests.rig.sites import DAY_AGO
from tests.rig.source_servers import Proftpd, ProftpdSftp, PureFtpd, Rclone, RcloneSftp
from tests.rig.sources import Source

OTHERS = {
    "proftpd": Proftpd,
    "proftpd-tls": lambda: Proftpd(tls=True),
    "proftpd-sftp": ProftpdSftp,
    "pure-ftpd": PureFtpd,
    "rclone-sftp": RcloneSftp,
    "rclone-ftp": Rclone,
}
RCLONE_FTP = pytest.param("rclone-ftp", marks=pytest.mark.conda)  # Debian's serves no FTP
WITH_DIRECTORIES = ["file", "sftp", "ftp", "ftps", "ftps-implicit", "mlsd", *list(OTHERS)[:-1], RCLONE_FTP]
with_directories = pytest.mark.parametrize("source", WITH_DIRECTORIES, indirect=True)
every_kind = pytest.mark.parametrize("source", [*WITH_DIRECTORIES, "s3", "seaweed"], indirect=True)
one_of_each = pytest.mark.parametrize("source", ["file", "sftp", "ftp", "ftps", "s3"], indirect=True)
LARGE = random.Random(1).randbytes((9 << 20) + 1)


@pytest.fixture(scope="module")
def other_server():
    started = {}
    with contextlib.ExitStack() as stack:

        def server(kind):
            if kind not in started:
                made = OTHERS[kind]()
                if isinstance(made, RcloneSftp):
                    made.options = f"ssh_keyfile={made.key_file}"
                started[kind] = stack.enter_context(made)
            return started[kind]

        yield server


@pytest.fixture
def source(request, source_server, other_server, home):
    made = Source(request.param, (other_server if request.param in OTHERS else source_server)(request.param))
    if made.root:
        made.root.chmod(0o777)
    yield made
    if made.root:
        shutil.rmtree(made.root, ignore_errors=True)


@pytest.fixture
def local(tmp_path):
    def write(data):
        (tmp_path / "local").write_bytes(data)
        return str(tmp_path / "local")

    return write


@every_kind
def test_files_arrive_whole_in_directories_that_are_made_for_them(source, connect, tmp_path):
    files = {f"a/b{size % 2}/c/{size}": LARGE[:size] for size in (0, 1, 4096, 32769, 300_001, len(LARGE))}
    site, sent = connect(source), []
    for number, (name, data) in enumerate(files.items()):
        (tmp_path / str(number)).write_bytes(data)
        sent.append(site.upload(f"{source.path}/{name}", Upload(str(tmp_path / str(number)), digest="md5")))
    results = [(each.result().size, each.result().tag) for each in sent]
    assert results == [(len(data), hashlib.md5(data).hexdigest()) for data in files.values()]
    assert source.contents() == files


@every_kind
def test_many_small_files_at_once(source, connect):
    files = {f"d{number % 3}/{number}": b"%d" % number for number in range(30)}
    site = connect(source)
    for each in [site.upload(f"{source.path}/{name}", Upload(data, len(data))) for name, data in files.items()]:
        each.result()
    assert source.contents() == files


@every_kind
@pytest.mark.parametrize("inflight", [".tmp", "none"])
def test_a_file_is_replaced_also_if_it_is_read_only(source, connect, inflight):
    site = connect(source)
    for data in (b"the first", b"second", b"third"):
        site.upload(f"{source.path}/a", Upload(data, inflight=inflight, mode=0o444)).result()
        assert source.contents() == {"a": data}


@one_of_each
def test_awkward_names(source, connect):
    site, names = connect(source), [*AWKWARD, "é" * 127]
    for each in [site.upload(f"{source.path}/{name}", Upload(name.encode())) for name in names]:
        each.result()
    assert source.contents() == {name: name.encode() for name in names}


@pytest.mark.parametrize("source", ["file", "sftp", "ftp"], indirect=True)
@pytest.mark.parametrize(
    ("inflight", "form"), [(".", "in/.a.*"), (".tmp", "in/a.*.tmp"), ("tmp/", "in/tmp/a.*"), ("{}/t/", "t/a.*")]
)
def test_until_it_is_whole_a_file_has_a_name_of_the_form_asked_for(source, connect, local, inflight, form):
    seen = []

    def look(_):
        seen.extend((list(source.contents()), [str(each.relative_to(source.root)) for each in source.root.glob(form)]))

    upload = Upload(local(LARGE[:300_000]), inflight=inflight.format(source.path), check=look)
    connect(source).upload(f"{source.path}/in/a", upload).result()
    assert len(seen[0]) == 1 and seen[0] == seen[1]
    assert source.contents() == {"in/a": LARGE[:300_000]}


@pytest.mark.parametrize("source", ["file", "sftp", "mlsd", "proftpd", "proftpd-sftp", "pure-ftpd"], indirect=True)
def test_modes_and_times(source, connect):
    upload = Upload(b"x", mode=0o640, times=(DAY_AGO, DAY_AGO), directory_mode=0o775)
    connect(source).upload(f"{source.path}/d/a", upload).result()
    file, directory = (source.root / "d/a").stat(), (source.root / "d").stat()
    assert (file.st_mode & 0o777, file.st_mtime, directory.st_mode & 0o777) == (0o640, DAY_AGO, 0o775)


@every_kind
def test_a_file_that_fails_its_check_leaves_the_older_one_and_nothing_else(source, connect, local):
    def refuse(_):
        raise Interrupted

    site, path = connect(source), f"{source.path}/a"
    site.upload(path, Upload(b"old")).result()
    for size in (5, len(LARGE)):
        with pytest.raises(Interrupted):
            site.upload(path, Upload(local(LARGE[:size]), check=refuse)).result()
        assert source.contents() == {"a": b"old"}
    site.upload(path, Upload(b"new")).result()
    assert source.contents() == {"a": b"new"}


class Disturbed(Upload):
    """Calls `disturb` once, when the first bytes have been read."""

    def __setattr__(self, name, value):
        if name == "sent" and value and (disturb := self.__dict__.pop("disturb", None)):
            disturb()
        super().__setattr__(name, value)


def rewrite(path):
    with open(path, "r+b") as file:
        file.write(b"other")


def rewrite_and_keep_the_time(path):
    before = os.stat(path)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:
        rewrite(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@one_of_each
@pytest.mark.parametrize("change", [rewrite, rewrite_and_keep_the_time, lambda path: os.truncate(path, 1 << 20)])
def test_a_file_that_changes_while_it_is_read_is_not_delivered(source, connect, local, change):
    upload = Disturbed(local(LARGE))
    os.utime(upload.content, (DAY_AGO, DAY_AGO))
    upload.disturb = lambda: change(upload.content)
    with pytest.raises(ChangedMeanwhile):
        connect(source).upload(f"{source.path}/a", upload).result()
    assert source.contents() == {}


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_file_that_is_replaced_while_it_is_read_goes_as_it_was(source, connect, local, tmp_path):
    (tmp_path / "next").write_bytes(b"next")
    upload = Disturbed(local(LARGE))
    upload.disturb = lambda: os.replace(tmp_path / "next", upload.content)
    connect(source).upload(f"{source.path}/a", upload).result()
    assert source.contents() == {"a": LARGE}


@one_of_each
def test_trouble_with_the_local_file_is_told_as_it_is(source, connect, local, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    site, path = connect(source), f"{source.path}/a"
    with pytest.raises(FileNotFoundError):
        site.upload(path, Upload(str(tmp_path / "absent"))).result()
    with pytest.raises(OSError, match="Not a regular file"):
        site.upload(path, Upload(str(tmp_path / "pipe"))).result()
    with pytest.raises(ChangedMeanwhile):
        site.upload(path, Upload(local(b"x"), inode=(0, 0))).result()
    assert source.contents() == {}


@with_directories
def test_what_is_in_the_way_is_left_alone(source, connect):
    site = connect(source)
    site.upload(f"{source.path}/d/a", Upload(b"a")).result()
    for name in ("d", "d/a/b"):
        error = site.upload(f"{source.path}/{name}", Upload(b"x")).exception()
        assert isinstance(error, RemoteError) and not isinstance(error, Missing)
    assert source.contents() == {"d/a": b"a"}


@every_kind
def test_renaming(source, connect):
    site, at = connect(source), source.path
    for name in ("a", "b"):
        site.upload(f"{at}/{name}", Upload(name.encode())).result()
    site.rename(f"{at}/a", f"{at}/x/y/c d+é").result()
    assert source.contents() == {"x/y/c d+é": b"a", "b": b"b"}
    site.rename(f"{at}/b", f"{at}/x/y/c d+é").result()
    site.rename(f"{at}/x/y/c d+é", f"{at}/x/y/c d+é").result()
    with pytest.raises(Missing):
        site.rename(f"{at}/b", f"{at}/x/y/c d+é").result()
    assert source.contents() == {"x/y/c d+é": b"b"}


@with_directories
def test_making_and_removing_directories(source, connect):
    site, at = connect(source), source.path
    for _ in range(2):
        site.make_directory(f"{at}/a/b/").result()
    error = site.remove_directory(f"{at}/a").exception()
    if source.kind != "rclone-ftp":  # which says that it has done it
        assert isinstance(error, RemoteError) and not isinstance(error, Missing)
    site.remove_directory(f"{at}/a/b").result()
    assert os.listdir(source.root / "a") == []
    with pytest.raises(Missing):
        site.remove_directory(f"{at}/a/b").result()


@pytest.mark.parametrize("source", ["file", "sftp", "proftpd-sftp"], indirect=True)
def test_links(source, connect):
    site, at = connect(source), source.path
    site.upload(f"{at}/a", Upload(b"a")).result()
    for target in ("nowhere", "../a"):
        site.link(f"{at}/d/soft", target).result()
        site.link(f"{at}/d/hard", f"{at}/a", hard=True).result()
    assert sorted(os.listdir(source.root / "d")) == ["hard", "soft"]
    assert (source.root / "d/soft").is_symlink() and (source.root / "d/soft").read_bytes() == b"a"
    assert (source.root / "d/hard").samefile(source.root / "a")


@pytest.mark.parametrize("source", ["ftp", "s3", "http"], indirect=True)
def test_what_a_protocol_lacks_is_unsupported(source, connect):
    with pytest.raises(Unsupported):
        connect(source).link(f"{source.path}/a", "b").result()


@one_of_each
def test_the_rate_holds_for_all_uploads_together(source, connect):
    site, began = connect(source, kbytes_ps=100), time.monotonic()
    for each in [site.upload(f"{source.path}/{number}", Upload(bytes(10 << 10))) for number in range(4)]:
        each.result()
    assert time.monotonic() - began > 0.39
