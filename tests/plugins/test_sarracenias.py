"""The plugins that ship with Sarracenia 2.24, loaded unchanged from its environment and run on made-up data.

Each is in exactly one group: it runs, it is only loaded, or it fails for the reason given.
"""

import hashlib
import os
import socket
import subprocess
import sys
import time

import pytest

from sr_poll.errors import ConfigError, PluginError, Vetoed
from sr_poll.model import Checksum, Page
from tests.rig.peers import SARRA2
from tests.rig.plugins import FILE, NOW, entry, load_hooks, polled, screen

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")

RUN = """
    destfn_sample file_age file_check file_citypage_check file_log file_rxpipe file_total file_total_save hb_cache
    hb_log html_page line_log line_mode log msg_2local msg_2localfile msg_WMO_type_suffix msg_by_source msg_by_user
    msg_cclean_f90 msg_cclean_f91 msg_cclean_f92 msg_delay msg_delete msg_download msg_dump msg_fdelay
    msg_from_cluster msg_hour_tree msg_http_to_https msg_log msg_overwrite_sum msg_print_lag msg_rename4jicc
    msg_rename_dmf msg_rename_whatfn msg_renamer msg_replace_new_dir msg_skip_old msg_speedo msg_sundew_pxroute
    msg_test_retry msg_to_clusters msg_total msg_total_save on_file_repair_size poll_script post_hour_tree post_log
    post_long_flow post_override post_rate_limit post_total post_total_save report_log trace_on_stop
"""
# These would reach a host or a mail server, start a program, or need files or a component that are not here.
LOAD_ONLY = """
    do_send_log file_email
    accel_cp accel_scp accel_wget download_cp download_dd download_email_ingest download_noaa download_scp
    download_usgs download_wget exp_2mqtt file_amheadalert file_email_decode file_mail_metareas file_send_egc_les
    hb_memory hb_police_queues hb_sanity msg_auditflow msg_download_baseurl msg_filter_wmo2msc msg_from_file
    msg_stdfiles msg_stopper poll_email_ingest poll_nexrad poll_noaa pxSender_log root_chown simulate smc_download_cp
"""
NEED_A_LIBRARY = "download_shc_soap line_date msg_gts2wistopic part_clamav_scan podaac poll_shc_soap poll_usgs"
if sys.version_info >= (3, 13):  # which has no telnetlib
    LOAD_ONLY = LOAD_ONLY.replace("file_send_egc_les", "")
    NEED_A_LIBRARY += " file_send_egc_les"
FAIL = {
    "define any hook": "bad_plugin3 data_log data_nocr msg_pclean",
    "KeyError|NameError": "bad_plugin1 bad_plugin2",  # broken on purpose
    "internal to Sarracenia": "msg_pclean_f90 msg_pclean_f92 part_file_assemble",
    "pulse|retry_mode|tbegin|savedurl|raw_msg|save_path|onfly_checksum": (  # not in the documented interface
        "hb_message hb_pulse hb_retry msg_2http msg_rawlog msg_save part_check poll_pulse"
    ),
}
PAGE = Page("http://127.0.0.1/", "text/html", b'<pre><a href="f">f</a>  10-Mar-2026 09:40  5\n</pre>')
NOT_PLUGINS = "__init__ harness"
OPTIONS = {
    "file_rxpipe": "file_rxpipe_name {folder}/names",
    "msg_2http": "base_dir {folder}",
    "msg_2local": "base_dir {folder}",
    "msg_2localfile": "base_dir {folder}",
    "msg_by_source": "msg_by_source a",
    "msg_by_user": "msg_by_user a",
    "msg_from_cluster": "msg_from_cluster a",
    "msg_replace_new_dir": "msg_replace_new_dir a,b",
    "msg_save": "msg_save_file {folder}/saved",
    "msg_sundew_pxroute": "msg_pxrouting {folder}/names\nmsg_pxclient a",
    "msg_to_clusters": "msg_to_clusters a",
    "poll_script": "poll_script_command /bin/echo {folder}/names",
    "post_override": "post_override a b",
}
# These turn the message down or ask for it again. file_check returns None for a good file.
MAY_REFUSE = "file_check msg_cclean_f90 msg_cclean_f91 msg_cclean_f92 msg_delete msg_sundew_pxroute"


@pytest.fixture
def bundled():
    (folder,) = SARRA2.glob("lib/*/site-packages/sarra/plugins")
    return folder


@pytest.fixture
def load(bundled, tmp_path, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("the plugin tried to leave the process")

    def load(name):
        monkeypatch.setattr(socket.socket, "connect", refuse)
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
        if name != "poll_script":
            monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
        monkeypatch.setattr(sys, "path", [*sys.path, str(bundled.parents[1])])  # for the libraries that they import
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")
        (tmp_path / "names").touch()
        program = "poll" if name.startswith(("line", "html", "post", "poll")) else "subscribe"
        return load_hooks(
            tmp_path, f"{OPTIONS.get(name, '').format(folder=tmp_path)}\nplugin {bundled / name}.py", program
        )

    return load


def exercise(hooks, folder):
    """Call every hook, and return what became of the message."""
    target = folder / "SACN31_CWAO_101400__1:a"
    target.write_text("12345</siteData>")
    then = time.time() - 1000
    os.utime(target, (then, then))
    file = FILE._replace(
        path=f"/d/{target.name}",
        size=target.stat().st_size,
        rename=f"/r/{target.name}",
        published=then,
        mtime=then,
        checksum=Checksum("md5", hashlib.md5(target.read_bytes()).hexdigest()),
        headers=dict.fromkeys(["source", "from_cluster", "to_clusters", "user"], "a"),
    )
    hooks.notify("on_start")
    assert screen(hooks, entry("f")) == ([entry("f")], {}, {}, [])
    assert [each[:3] for each in hooks.read_page(PAGE, NOW).entries] == [("f", "file", 5)]
    file, path = hooks.on_message(file, str(target), False, str(folder))
    file, _ = hooks.on_file(file, str(target))
    file = hooks.before_post(file)
    assert hooks.on_report(file, 201, "Downloaded")
    hooks.notify("on_heartbeat")
    hooks.notify("on_stop")
    return file, path


def test_every_plugin_is_accounted_for(bundled):
    listed = " ".join([RUN, LOAD_ONLY, NEED_A_LIBRARY, NOT_PLUGINS, "watch_log", *FAIL.values()]).split()
    assert sorted(listed) == sorted(path.stem for path in bundled.glob("*.py"))


@pytest.mark.parametrize("name", RUN.split())
def test_runs(load, bundled, tmp_path, caplog, name):
    hooks = load(name)
    if name in MAY_REFUSE.split():
        with pytest.raises((Vetoed, PluginError), match=rf"^{name}$|another try"):
            exercise(hooks, tmp_path)
    else:
        exercise(hooks, tmp_path)
    if hooks.has("do_poll"):
        assert [file.path for file in polled(hooks)] == [f"{tmp_path}/names"]
    if hooks.has("destfn_script"):
        assert hooks.file_name(str(bundled / name), FILE, "f.txt") != "f.txt"
    assert not [record for record in caplog.records if record.exc_info and record.exc_info[0] is PluginError]


@pytest.mark.parametrize(
    ("name", "has_effect"),
    [
        ("post_override", lambda file, _: file.headers["a"] == "b"),
        ("post_hour_tree", lambda file, _: file.rename.split("/")[2].isdecimal()),
        ("msg_hour_tree", lambda _, path: path.split("/")[-2].isdecimal()),
        ("msg_http_to_https", lambda file, _: file.base_url.startswith("https:")),
        ("msg_rename_whatfn", lambda _, path: path.endswith("__1")),
    ],
)
def test_what_they_change_is_taken_over(load, tmp_path, name, has_effect):
    assert has_effect(*exercise(load(name), tmp_path))


def test_that_of_a_watch(load, caplog):
    caplog.set_level("INFO")
    hooks = load("watch_log")
    assert hooks.has("on_watch") and not hooks.notify("on_watch") and caplog.text


@pytest.mark.parametrize("name", LOAD_ONLY.split())
def test_loads(load, name):
    hooks = load(name)
    assert any(
        map(
            hooks.has,
            ["on_start", "on_heartbeat", "on_message", "on_file", "do_download", "do_get", "do_send", "do_poll"],
        )
    )


@pytest.mark.parametrize(("cause", "name"), [(cause, name) for cause, names in FAIL.items() for name in names.split()])
def test_fails_for_a_known_reason(load, tmp_path, caplog, cause, name):
    with pytest.raises((ConfigError, PluginError), match=cause):
        hooks = load(name)
        exercise(hooks, tmp_path)
        polled(hooks)
        raise PluginError(caplog.text)  # a heartbeat's failure is only logged
