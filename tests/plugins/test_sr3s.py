"""The callbacks that ship with sr3 3.3, named as a config would, from its environment as the user's copy.

Each is in exactly one group. None may leave the process, except for a server of the test's own.
"""

import hashlib
import json
import os
import socket
import subprocess
import time

import pytest

from sr_poll.config.read.callbacks import BUILT_IN, BUNDLED, OFFERED
from sr_poll.errors import ConfigError, PluginError, Postponed, Vetoed
from sr_poll.model import Checksum, Page
from tests.rig.commands import poller, put
from tests.rig.peers import SR3, peer_program
from tests.rig.plugins import FILE, NOW, load_hooks, polled
from tests.rig.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")

OURS = [*BUILT_IN, *BUNDLED, *OFFERED]
RUN = """
    accept.bc_trans accept.dateappend accept.longflow accept.rename4jicc accept.renamedmf accept.renamewhatfn
    accept.sftp_absolute accept.sundewpxroute accept.trim_legacy_fields accept.wmotypesuffix destfn.replace
    destfn.sample filter.content_type filter.deleteflowfiles filter.geometry mdelaylatest nodupe.data_only nodupe.name
    nodupe.name_only nodupe.path_only sample shiftdir2baseurl work.age work.check work.citypage_check work.rxpipe
"""
RUN_ON_A_SERVER = """
    poll.airnow poll.nasa_cmr poll.nasa_mls_nrt poll.noaa_hydrometric poll.rate_limit scheduled.http_with_metadata
"""
# These would reach a host, start a program, or need files that are not here.
LOAD_ONLY = """
    accept.downloadbaseurl accept.testretry authenticate.bc_trans authenticate.copernicus authenticate.eumetsat
    download.mail_ingest filter.pclean_f90 filter.pclean_f92 filter.wmo00_accumulate filter.wmo00_split filter.wmo2msc
    pclean poll.copernicus_marine_s3 poll.eumetsat poll.mail poll.nexrad poll.odata poll.s3bucket rename.raw2bulletin
    clamav run scheduled.wiski work.send_egc_les
"""
NEED_A_LIBRARY = "accept.save block_reassembly nodupe.redis poll.usgs rxqueue_gzip rxqueue_zstd wistree"
NOT_TRIED = "gather.am send.am send.email send.s3CloudSender"  # they open sockets when made, or are for a sender
FAIL = {
    "declare_option|positional argument|must be encoded": "rootchown trace_on_stop accept.distbydir",  # in sr3 too
    "internal to sr3|'masks'|putContentInline|report_broker|statehost": (
        "accept.key_filter report v2wrapper work.add_inline"
    ),
}
OPTIONS = {
    "accept.postoverride": "postOverride a b",
    "accept.pathreplace": "pathReplace SACN,X",
    "accept.sundewpxroute": "pxRouting {folder}/names",
    "accept.toclusters": "msgToClusters a",
    "accept.tolocalfile": "baseDir {folder}",
    "authenticate.bc_trans": "tokenEndpoint_baseUrl http://127.0.0.1/\ntokenEndpoint_path token",
    "destfn.replace": "destfn_replace f,g",
    "filter.fdelay": "fdelay 2h",
    "filter.wmo2msc": "filter_wmo2msc_replace_dir a,b",
    "poll.s3bucket": "pollUrl http://127.0.0.1//bucket/",
    "work.rxpipe": "rxpipe_name {folder}/names",
}
MAY_REFUSE = "accept.sundewpxroute filter.content_type filter.deleteflowfiles filter.geometry"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("the callback tried to leave the process")

    def load(name, *lines, server=None):
        def connect(sock, address, real=socket.socket.connect):
            return real(sock, address) if server and server.url.endswith(f":{address[1]}") else refuse()

        def resolve(host, *rest, real=socket.getaddrinfo, **more):
            return real(host, *rest, **more) if server and host == "127.0.0.1" else refuse()

        monkeypatch.setenv("PATH", str(peer_program(SR3, "sr3").parent))
        monkeypatch.setattr(socket.socket, "connect", connect)
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
        monkeypatch.chdir(tmp_path)
        (tmp_path / "names").touch()
        is_a_poll = name.startswith(("poll", "scheduled", "gather.file"))
        own = [OPTIONS.get(name, "").format(folder=tmp_path), *lines, "sum z,s" if is_a_poll else "download off"]
        return load_hooks(tmp_path, "\n".join([*own, f"callback {name}"]), "poll" if is_a_poll else "subscribe")

    return load


def exercise(hooks, folder):
    """Call every entry point, and return what became of the message."""
    target = put(folder, "SACN31_CWAO_101400__1:a", b"12345</siteData>", age=1000)
    file = FILE._replace(
        path=f"/d/{target.name}",
        size=target.stat().st_size,
        rename=f"/r/{target.name}",
        published=time.time() - 1000,
        mtime=time.time() - 1000,
        checksum=Checksum("md5", hashlib.md5(target.read_bytes()).hexdigest()),
        headers=dict.fromkeys(["source", "to_clusters"], "a"),
    )
    hooks.notify("on_start")
    file, path = hooks.on_message(file, str(target), False, str(folder))
    (file,), _ = hooks.after_work(file, file, str(target))
    file = hooks.before_post(file)
    hooks.notify("on_heartbeat")
    hooks.notify("on_stop")
    return file, path


def test_every_callback_is_accounted_for():
    (stock,) = SR3.glob("lib/*/site-packages/sarracenia/flowcb")
    names = {str(path.relative_to(stock))[:-3].replace("/", ".") for path in stock.rglob("[!_]*.py")}
    groups = [*OURS, RUN, RUN_ON_A_SERVER, LOAD_ONLY, NEED_A_LIBRARY, NOT_TRIED, *FAIL.values()]
    assert sorted(" ".join(groups).split()) == sorted(names | {"poll", "scheduled"})


@pytest.mark.parametrize("name", RUN.split())
def test_runs(load, tmp_path, caplog, name):
    hooks = load(name)
    if name in MAY_REFUSE.split():
        with pytest.raises((Vetoed, PluginError), match=rf"^{name.partition('.')[2]}|another try"):
            exercise(hooks, tmp_path)
    else:
        exercise(hooks, tmp_path)
    if hooks.has("destfn_script"):
        assert hooks.file_name(name, FILE, "f.txt") in ("g.txt", "renamed_f.txt")
    assert not [record for record in caplog.records if record.exc_info and record.exc_info[0] is PluginError]


@pytest.mark.parametrize(
    ("name", "has_effect"),
    [
        ("accept.hourtree", lambda _, path: path.split("/")[-2].isdecimal()),
        ("accept.httptohttps", lambda file, _: file.base_url.startswith("https:")),
        ("accept.pathreplace", lambda _, path: path.endswith("/X31_CWAO_101400__1:a")),
        ("accept.postoverride", lambda file, _: file.headers["a"] == "b"),
        ("accept.renamewhatfn", lambda file, path: file.rename.endswith("__1") and path.endswith("__1")),
        ("accept.toclusters", lambda file, _: file.headers["to_clusters"] == "a"),
        ("accept.tolocalfile", lambda file, _: file.base_url == "file:"),
        ("accept.trim_legacy_fields", lambda file, _: (file.mtime, file.headers) == (None, {})),
        ("accept.wmotypesuffix", lambda _, path: path.endswith(":a.txt")),
        ("shiftdir2baseurl", lambda file, _: file.base_url.endswith("/d") and "/" not in file.path),
    ],
)
def test_has_its_effect(load, tmp_path, name, has_effect):
    assert has_effect(*exercise(load(name), tmp_path))


def test_fdelay_takes_its_own_option(load, tmp_path):
    with pytest.raises(Postponed) as held:
        exercise(load("filter.fdelay"), tmp_path)
    assert 6000 < held.value.seconds <= 6200


@pytest.mark.parametrize("name", [*OURS, *LOAD_ONLY.split()])
def test_loads(load, name):
    assert load(name).has("on_stop") or name in OURS or name == "poll.mail"


@pytest.mark.parametrize("name", NEED_A_LIBRARY.split())
def test_needs_a_library(load, name):
    with pytest.raises(ConfigError, match="ModuleNotFoundError"):
        load(name)


@pytest.mark.parametrize(("name", "reason"), [(name, why) for why, names in FAIL.items() for name in names.split()])
def test_fails_loudly(load, tmp_path, name, reason):
    with pytest.raises((ConfigError, PluginError), match=reason):
        exercise(load(name), tmp_path)


def test_polls_find_what_a_server_has(load, source_server, tmp_path):
    site = Source("http", source_server("http"))
    url = f"{site.url}{site.path}"

    def found(name, *lines):
        return polled(load(name, *lines, server=site))

    link = {"Type": "GET DATA", "URL": "http://127.0.0.1:9/granules/g.nc"}
    put(site.root, "cmr", json.dumps({"items": [{"umm": {"RelatedUrls": [link]}}]}).encode())
    options = f"pollUrl {url}/cmr", "collectionConceptId C1", "dataSource other", "relatedUrl_type GET DATA"
    assert [(file.url, file.checksum) for file in found("poll.nasa_cmr", *options)] == [
        (link["URL"], ("cod", "sha512"))
    ]

    hours = [time.strftime("HourlyData_%Y%m%d%H.dat", time.localtime(time.time() - 3600 * back)) for back in range(3)]
    for name in hours:
        put(site.root, name)
    assert [file.size for file in found("poll.airnow", f"pollUrl {url}")] == [4, 4]

    put(site.root, "datagetter")
    put(tmp_path, "stations", b"a|b|123|c\n")
    files = found("poll.noaa_hydrometric", f"pollUrl {url}/", f"poll_noaa_stn_file {tmp_path}/stations")
    assert [(file.fetch_path, "station=123" in file.fetch_query) for file in files] == [("datagetter", True)] * 2

    options = f"pollUrl {url}/", f"post_baseUrl {url}/", "directory datagetter", "accept .*"
    (file,) = found("scheduled.http_with_metadata", *options)
    assert (file.url, file.size) == (f"{url}/datagetter", 4)
    assert abs(file.mtime - os.path.getmtime(site.root / "datagetter")) < 86400

    page = Page(url, "text/html", b"<table><tr><td>MLS-Aura_1.he5</td><td>other</td></tr></table>")
    assert [each.name for each in load("poll.nasa_mls_nrt").read_page(page, NOW).entries] == ["MLS-Aura_1.he5"]


def test_rate_limit_paces_the_listing(source_server):
    """It divides by the whole seconds that a pass took, so it fails unless it has paused."""
    site = Source("http", source_server("http"))
    put(site.root, "deep/er/a", age=900_000)
    path = {"PATH": f"{os.environ['PATH']}:{peer_program(SR3, 'sr3').parent}"}
    feed = poller(site, None, "callback poll.rate_limit", "pollLsdirRateMax 1", environment=path)
    assert feed.run("once").stdout.split() == [f"{site.url}{site.path}/deep/er/a"]
