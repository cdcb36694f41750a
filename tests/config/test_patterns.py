import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.config import patterns
from sr_poll.config.model import Origin, Rule
from sr_poll.config.rules import Matcher

NOW = 1798763405  # 2027-01-01 00:30:05


@pytest.fixture
def far_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX+9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expanded", "step", "offsets"),
    [
        ("/${YYYY}/${MM}/${DD}/${JJJ}", "/2027/01/01/001", 86400, [0]),
        ("${YYYYMMDD-1D} $<YYYYMMDD-1d>", "20261231 20261231", 86400, [-86400]),
        ("${YYYYMMDD-70m}/${HH-3H}", "20261231/21", 3600, [-10800, -4200]),
        ("${JJJ+1w}", "008", 86400, [604800]),
        ("${YYYYMMDDHH}", "2027010100", 3600, [0]),
        ("${%o-1d%Y/%m/%d}", "2026/12/31", 86400, [-86400]),
        ("${%-1d%j} ${%-d}", "365 1", 86400, [-86400, 0]),
        ("${%o+2h%H%M}", "0230", 60, [7200]),
        ("${RHH}${RMN}${RSS} ${%s}", f"003005 {NOW}", 1, [0]),
        (r"a{3}$ \${YYYY} ${other}", r"a{3}$ \${YYYY} ${other}", None, []),
    ],
)
def test_dates(far_zone, text, expanded, step, offsets):
    assert patterns.expand(text, NOW) == expanded
    assert (patterns.step(text), patterns.offsets(text), patterns.is_dated(text)) == (step, offsets, bool(step))


@pytest.mark.parametrize("text", ["${YYYY-1}", "${YYYY-1y}", "${yyyy}", "${%Q}", "${YYYY-999999999w}", "$<YYYY}"])
def test_a_bad_date_is_refused(text):
    with pytest.raises(ValueError, match="pattern"):
        patterns.check(text)


def test_a_field_is_not_expanded_again():
    assert patterns.expand("${SOURCE}/${0}", NOW, {"SOURCE": "${0}", "0": "a.b"}, str.upper) == "${0}/A.B"


@pytest.mark.parametrize(
    ("directory", "fixed"), [("/a/b", "/a/b"), ("/a/x${YYYY}/c", "/a"), ("/$<MM>", "/"), ("${%Y/%m}", "")]
)
def test_fixed_part(directory, fixed):
    assert patterns.fixed_part(directory) == fixed


def test_bulletin_fields():
    found = patterns.bulletin_fields("SACN31_CWAO_300651_RRA_123")
    assert " ".join(found.values()) == "S A C N 31 CWAO 30 06 51 RRA"
    assert set(patterns.bulletin_fields("notes.txt").values()) == {""}


def rules(*texts):
    return [Rule(True, text, Origin("t", line)) for line, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("RADAR", "RADAR.gif", True),
        ("ADAR", "RADAR.gif", False),
        ("ftp://h/d/R", "RADAR.gif", True),
        (".*/d/.*", "x", True),
        ("x/?", "x", False),
        (r".*\.exe", "a\nb.exe", True),
        (r"${%Y.%m}_\d{3}$", "2027.01_123", True),
        ("${%Y.%m}", "2027x01", False),
    ],
)
def test_what_a_rule_matches(pattern, name, matches):
    assert bool(Matcher(rules(pattern), NOW).match(f"ftp://h/d/{name}", name)) == matches


PIECES = st.sampled_from(
    [*"aab/.|$", "ab", "abc", ".*", ".*", "b?", "a*", "(a|bc)", "[ab]", r"\.", "(?i:a)", "(?!ab)", "(?:ab)", "c{0}"]
)
PATTERNS = st.tuples(st.sampled_from(["", ".*", ".*", "(?i)", "(?x) "]), st.lists(PIECES, max_size=4).map("".join))
TEXTS = st.text("abcA.\n", max_size=6)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(PATTERNS.map("".join), min_size=4, max_size=9), TEXTS, TEXTS, st.booleans())
def test_the_matcher_agrees_with_trying_each_rule(texts, directory, name, url_ends_in_name):
    url = f"{directory}/{name * url_ends_in_name}"
    tries = (
        (line, re.match(text, subject, re.DOTALL))
        for line, text in enumerate(texts)
        for subject in ([url] if "/" in text else [url, name])
    )
    expected = next(((line, found.groups()) for line, found in tries if found), None)
    decided = Matcher(rules(*texts), NOW).match(url, name)
    assert (decided and (decided[0].origin.line, decided[1].groups())) == expected
