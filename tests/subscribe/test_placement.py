import pytest

from sr_poll.config.load import load
from sr_poll.config.rules import Matcher
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement
from sr_poll.subscribe.placement import place
from tests.rig.commands import Program

NOW = 1798848000  # 2027-01-02


def target(lines, path, **facts):
    lines = ["directory /in", *lines] + ["accept .*"] * (not any(line.startswith("accept") for line in lines))
    config = load("subscribe", Program("subscribe", "s", "broker local:", *lines).name)
    announcement = Announcement("http://partner.example/pub/", path, **facts)
    rule, match = Matcher(config.rules, NOW).match(announcement.url, path.rpartition("/")[2])
    return place(announcement, rule, match, config.settings, NOW, None).target


@pytest.mark.parametrize(
    ("lines", "path", "expected"),
    [
        ([], "a/b/f", "/in/f"),
        (["mirror on"], "a/b/f", "/in/a/b/f"),
        (["mirror on"], "//a/./b/f", "/in/a/b/f"),
        (["mirror on", "strip 1"], "a/b/f", "/in/b/f"),
        (["mirror on", "strip 1"], "/a/b/f", "/in/a/b/f"),
        (["mirror on", "strip 9"], "a/b/f", "/in/f"),
        (["mirror on", "strip .*/20[0-9]+/"], "/x/2027/b/f", "/in/b/f"),
        (["mirror on", "strip .*"], "a/f", "/in/f"),
        (["flatten -"], "/a/b/f", "/in/a-b-f"),
        (["filename WHATFN"], "a/SA_CW_1:x:y", "/in/SA_CW_1"),
        (["filename HEADFN"], "a/SA_CW_1:x", "/in/SA_CW"),
        (["filename DESTFN=latest"], "a/f", "/in/latest"),
        (["filename NONE:TIME"], "a/f", "/in/f:20270102000000"),
        (["directory /in/${YYYYMMDD}/${SOURCE}"], "f", "/in/20270102/anonymous/f"),
        (["directory /in/${CCCC}/${T1}${T2}"], "SACN31_CWAO_300651", "/in/CWAO/SA/SACN31_CWAO_300651"),
        (["directory /in/${0}", "accept .*/(a+)/(b+)/.*"], "aa/b/f", "/in/aa/f"),
        (["directory /in/${BUPL}"], "f", "/in/pub/f"),
    ],
)
def test_target(lines, path, expected):
    assert target(lines, path) == expected


def test_the_rename_header():
    assert target([], "a/f", rename="/model/g") == "/in/g"
    assert target(["mirror on"], "a/f", rename="/model/g") == "/in/model/g"
    assert target(["mirror on"], "a/f", rename="/model/") == "/in/model/f"


@pytest.mark.parametrize(
    ("lines", "path", "facts"),
    [
        (["mirror on"], "../f", {}),
        ([], "a/..", {}),
        ([], "/", {}),
        ([], "a\0b", {}),
        (["mirror on"], "f", {"rename": "a/../../f"}),
        (["mirror on", "strip x"], ".x./f", {}),
        (["flatten ."], "/./f", {"rename": "../"}),
        (["filename WHATFN"], "..:x", {}),
        (["filename WHATFN"], ".:x/..", {}),
        (["directory /in/${SOURCE}"], "f", {"headers": {"source": "../etc"}}),
        (["directory /in/.${SOURCE}"], "f", {"headers": {"source": "."}}),
    ],
)
def test_no_message_leaves_the_directory(lines, path, facts):
    with pytest.raises(BadMessage):
        target(lines, path, **facts)
