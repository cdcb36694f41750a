import pytest

from sr_poll.config.load import load
from sr_poll.errors import ConfigError
from sr_poll.system.places import config_root
from tests.rig.commands import Program, put


def loaded(*lines):
    return load("sender", Program("sender", "push", "broker local:", *lines).path)


@pytest.mark.parametrize(
    ("lines", "directory"),
    [
        ("destination sftp://me@far.invalid/; directory /in/", "/in"),
        ("destination sftp://me@far.invalid/; directory in", "/~/in"),
        ("destination sftp://me@far.invalid/pub; directory ~/in", "/~/in"),
        ("destination sftp://me@far.invalid/pub; directory in/${YYYY}", "/pub/in/${YYYY}"),
        ("destination sftp://me@far.invalid/pub; directory /in", "/in"),
        ("destination ftp://me@far.invalid/pub/", "/pub"),
        ("destination ftp://me@far.invalid/", "/"),
        ("destination ftp://me@far.invalid/; mirror off", "/~"),
        ("destination s3://bucket/pub; directory /in", "/pub/in"),
        ("destination s3://bucket; mirror off", "/"),
        ("destination file:/out; directory /out/in", "/out/in"),
        ("destination file:///out; directory in", "/out/in"),
        ("dialect sr3; sendTo sftp://me@far.invalid; post_baseDir /www", "/www"),
        ("dialect sr3; remoteUrl sftp://me@far.invalid; directory /in", "/in"),
    ],
)
def test_where_directory_points(lines, directory):
    assert loaded("base_dir /data", *lines.split("; ")).rules[-1].directory == directory


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("base_dir /data", "the server to send to is missing"),
        ("destination sftp://far.invalid", "write `base_dir DIRECTORY`"),
        ("base_dir /data; destination https://far.invalid", "conf:3: destination: 'https' is not a protocol"),
        ("base_dir /data; destination file://out/in", "conf:3: destination: a local directory has no host"),
        ("base_dir /data; destination file:", "conf:3: destination: the directory is missing"),
        ("base_dir /data; destination ftp://far.invalid/${YYYY}", "conf:3: destination: dates"),
        ("base_dir /data; destination ftp://far.invalid; done_file DONE", "conf:4: done_file: each file needs"),
        ("base_dir /data; destination ftp://far.invalid; directory ../in", "conf:4: directory: it leaves"),
        (
            "base_dir /data; destination ftp://far.invalid; directory ftp://far.invalid/in",
            "conf:4: directory: this is a URL",
        ),
    ],
)
def test_refusals(lines, reason):
    with pytest.raises(ConfigError, match=reason):
        loaded(*lines.split("; "))


def test_what_default_conf_says_for_the_polls_drops_no_file_and_writes_no_marker():
    put(config_root(), "default.conf", b"file_time_limit 1h\ndone_file DONE\n")
    settings = loaded("base_dir /data", "destination file:/out").settings
    assert (settings.file_age_max, settings.done_file) == (None, None)


def test_the_password_is_never_announced():
    settings = loaded("base_dir /d", "destination ftp://me:secret@far.invalid:2121/pub", "post_broker local:").settings
    assert (settings.post_base_url, settings.post_base_dir) == ("ftp://me@far.invalid:2121/", "/")
