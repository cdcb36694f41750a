from dataclasses import fields
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.config.credentials import Credentials, without_password
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.urls import split_url

FILE = """
    # the partners
    ftp://bob:far@files:2121/ passive,ascii
    ftp://ann:near@both/
    ftp://ann:far@both:2121/
    amqp://feed:root@broker/
    amqp://feed:test@broker/test
    https://web/ password=top
    https://web/a password=a
    https://web/a/b/ password=ab
    ftps://bob:implicit@secure/ implicit_ftps
"""


@pytest.fixture
def credentials(write):
    def credentials(text):
        write("credentials.conf", text)
        return Credentials()

    return credentials


@pytest.mark.parametrize(
    ("url", "password", "port"),
    [
        ("ftp://bob@files", "far", 2121),
        ("ftp://FILES:2121/any/path", "far", 2121),
        ("ftp://ann@both", "near", None),
        ("ftp://ann@both:21", "near", 21),
        ("ftp://ann@both:2121", "far", 2121),
        ("ftp://bob:own@files", "own", None),
        ("amqp://broker", "root", None),
        ("amqp://feed@broker/%2F", "root", None),
        ("amqp://feed@broker/test", "test", None),
        ("https://web/a/b/c", "ab", None),
        ("https://web/a/bc", "a", None),
        ("https://web:443/x", "top", 443),
        ("ftps://secure:990", "implicit", 990),
    ],
)
def test_a_url_is_completed(credentials, url, password, port):
    found = credentials(FILE).endpoint(url)
    assert (found.password, found.port) == (password, port)


@pytest.mark.parametrize(
    "url",
    [
        "ftp://bob@files:21",
        "ftp://bob@files.evil",
        "ftp://eve@files",
        "sftp://bob@files:2121",
        "ftp://evil/bob@files:2121",
        "http://web/",
        "https://web:8443/",
        "https://evil#@web/",
        "amqp://feed@broker/other",
    ],
)
def test_a_secret_goes_nowhere_else(credentials, url):
    assert credentials(FILE).endpoint(url).password is None


def test_no_file_means_anonymous():
    assert Credentials().endpoint("https://h/a%20b?q") == Endpoint("https", "h", path="/a b")
    assert Credentials().endpoint("file:/a#b") == Endpoint("file", path="/a#b")
    assert Credentials().endpoint("ftps://[::1]:990") == Endpoint("ftps", "::1", 990, tls=True, implicit_ftps=True)


def test_every_field_has_an_option(credentials, home, monkeypatch):
    monkeypatch.setenv("KEY", "from-env")
    line = (
        "ftp://u:p@h:1/ ACTIVE , ascii implicit_ftps,ssh_keyfile='~/my key',passphrase=\"a, b\",bt=t==,"
        "header=X-Key:env:KEY,header='Auth: Key v',oauth_token_url=https://login/t,oauth_client_id=i,"
        "oauth_client_secret=s,oauth_scope=r,client_cert=c.pem,client_key=/k,proxy=http://p:3128,"
        "prot_c,system_ssh,s3_endpoint=http://s3,s3_region=r,s3_access_key_id=a,s3_secret_access_key=s#,s3_session_token=t,"
        "s3_default_credentials,s3_requester_pays,legacy_crypto,login_method=PLAIN,for=other,sftp_compat_mode # the lot"
    )
    found = credentials(b"\xef\xbb\xbf" + line.encode() + b"\r\n").endpoint("ftp://h/x")
    assert [each.name for each in fields(found) if getattr(found, each.name) == each.default] == ["withheld"]
    assert (found.ssh_keyfile, found.client_cert) == (f"{home}/my key", f"{home}/.config/sarra/c.pem")
    assert (found.passphrase, found.bearer_token, found.s3_secret_key) == ("a, b", "t==", "s#")
    assert found.headers == (("X-Key", "from-env"), ("Auth", "Key v"))


@pytest.mark.parametrize(
    ("options", "tls"),
    [("prot_c", True), ("tls,prot_p=False", True), ("tls=on,ssl=off", True), ("tls=off", False), ("prot_c=no", False)],
)
def test_any_word_for_tls_turns_it_on_and_no_other_undoes_that(credentials, options, tls):
    assert credentials(f"ftp://u:p@h/ {options}").endpoint("ftp://h").tls == tls


@pytest.mark.parametrize("line", ["ftp://u:a,tls,b@h,tls,ascii", "ftp://u:a,tls,b@h:21/a,b/,tls=on, ascii"])
def test_options_may_follow_the_url_with_only_a_comma(credentials, line):
    found = credentials(line).endpoint("ftp://h")
    assert (found.password, found.tls, found.binary) == ("a,tls,b", True, False)


def test_s3_entries_match_by_bucket(credentials):
    known = credentials("s3://key:se/cret@one")
    assert (known.endpoint("s3://one/p").s3_secret_key, known.endpoint("s3://one").origin) == ("se/cret", "s3://one")
    assert known.endpoint("s3://two/p").s3_secret_key is None


@pytest.mark.parametrize("password", ["p@ss", "p:ss", "p/ss", "p#ss", "p?ss", "/pss", "100%sure", "50%de", "a:/#%b:"])
def test_an_awkward_password_works_as_it_stands(credentials, password):
    assert credentials(f"ftp://me@site:{password}@h:21/").endpoint("ftp://h").password == password


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ftp://bob:12/hunter2@h/", "%2F"),
        ("ftp://bob:a@b#hunter2@h/", "%23"),
        ("ftp://bob:my hunter2@h/", "host and port"),
        ("ftp://bob:12 hunter2@h/", "%20"),
        ("hunter2", "not a URL"),
        ("ftp://h/ pasive", "did you mean 'passive'"),
        ("ftp://h/ password=a,hunter2", "quote a value"),
        ("ftp://h/ password='hunter2", "quote a value"),
        ("ftp://h/ tls=hunter2", "switch"),
        ("sftp://h/ system_ssh off", "write a switch alone"),
        ("sftp://bob:hunter2@h,sytem_ssh", "the host has a comma"),
        ("https://h/ bt=\u201chunter2\u201d", "curly quote"),
        ("https://h/ for='a.example,b.example'", "for needs one host"),
        ("https://h/ for=a.example;b.example", "for needs one host"),
        ("https://h/ for=a.example\u200b", "for needs one host"),
        ("https://h/ header=hunter2", "Name:value"),
        ("s3://b s3_secret_key=hunter2", "go together"),
    ],
)
def test_a_bad_line_is_named_but_not_shown(credentials, refusal, line, cause):
    known = credentials("\n" + line)
    error = refusal(known.check)
    assert "credentials.conf:2: " in error
    assert cause in error
    assert "hunter2" not in error
    assert refusal(known.endpoint, "ftp://h") == error


def test_edits_are_followed_and_a_broken_one_is_logged_once(credentials, write, caplog):
    known = credentials("ftp://u:one@h")
    assert known.endpoint("ftp://h").password == "one"
    write("credentials.conf", "ftp://u:two@h")
    assert known.endpoint("ftp://h").password == "two"
    write("credentials.conf", "ftp://u:three@h oops")
    assert [known.endpoint("ftp://h").password for _ in range(2)] == ["two", "two"]
    assert len(caplog.records) == 1


def test_secrets_from_files_and_variables(credentials, write, refusal):
    known = credentials("https://a bearer_token=file:token\nftp://u@b password=env:NOT_SET")
    assert "credentials.conf:1" in refusal(known.endpoint, "https://a")
    for content, expected in [("one\r\n", "one"), ("two", "two"), ("", "two")]:
        write("token", content.encode())
        assert known.endpoint("https://a").bearer_token == expected
    assert "NOT_SET is empty or not set" in refusal(known.endpoint, "ftp://b")


@pytest.mark.parametrize(
    "url",
    ["sftp://u@h:22/a@b", "http://127.0.0.1:80/a@b:c", "https://h/a:b@c", "file:/a:b@c", "file:///a:b@c", "local:"],
)
def test_a_url_with_no_password_is_left_alone(url):
    assert without_password(url) == url


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("@:/#%?[]1Z", max_size=7), st.sampled_from(["h", "h:21/", "[::1]/d"]))
def test_no_password_outlives_without_password(password, server):
    assert without_password(f"ftp://bob:{password}@{server}") == f"ftp://bob@{server}"
    assert split_url(f"ftp://bob:{quote(password, '')}@{server}", strict=True).password == password
