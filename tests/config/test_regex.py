"""Users' patterns: Python's results from every engine, and no name that keeps one busy."""

import pickle
import random
import re
from dataclasses import replace

import pytest

from sr_poll.config.model import Origin, Rule, Step
from sr_poll.config.regex import Regex, backtrack, cost
from sr_poll.config.regex.linear import Linear
from sr_poll.config.regex.tree import parse
from sr_poll.config.rules import Matcher
from sr_poll.work.stage import Stage

GRIB = r".*_.*_.*_.*_.*_.*_.*\.grib2"
ATOMS = [
    "a",
    "b",
    "_",
    ".",
    r"\d",
    r"\w",
    r"\W",
    r"\s",
    "[^a]",
    "[a-é]",
    "é",
    "K",
    r"\n",
    "(?i:k)",
    "(?a:\\w)",
    "(?-s:.)",
]
PLACES = ["^", "$", r"\Z", r"\b", r"\B", "(?m:$)", "(?<=a)", "(?<!_)", ""]
COUNTS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{,2}", "{1,3}?", "{2,}"]


def any_pattern(chance, depth=3):
    def inner():
        return any_pattern(chance, depth - 1)

    def piece():
        kind = chance.randrange(14 if depth else 7)
        if kind < 6:
            return chance.choice(ATOMS) + chance.choice(["", chance.choice(COUNTS)])
        if kind == 6:
            return chance.choice(PLACES)
        if kind == 7:
            return f"({chance.choice(['?=', '?!', '?>'])}{inner().replace('(?#)(', '(?:')})"
        body = inner() if kind < 11 else f"{inner()}|{inner()}"
        return f"{chance.choice(['(?#)(', '(?:'])}{body})" + chance.choice(["", chance.choice(COUNTS)])

    return "".join(piece() for _ in range(chance.randint(1, 3)))


def spans_by_re(pattern, mode, text):
    found = getattr(re.compile(pattern, re.DOTALL), mode)(text)
    return found and list(found.regs)


@pytest.mark.parametrize("mode", ["match", "fullmatch", "search"])
def test_every_engine_finds_what_python_finds(mode):
    chance, by_re2 = random.Random(mode), 0
    for _ in range(200):
        pattern = any_pattern(chance, 2)
        tree, groups = parse(pattern, re.DOTALL, mode), re.compile(pattern).groups
        linear = Linear(tree, groups)
        for _ in range(12):
            text = "".join(chance.choices("aaabb__1kK é\n\u212a\udce9", k=chance.randrange(6)))
            expected = spans_by_re(pattern, mode, text)
            assert backtrack.spans(tree, groups, text) == expected, (pattern, text)
            if (matches := linear.matches(text)) is not None:
                by_re2 += 1
                assert (linear.spans(text) if matches else None) == expected, (pattern, text)
    assert by_re2 > 500


@pytest.mark.parametrize(
    "pattern",
    [r"(.+)_\1", r"(?i)(a.)\1$", r"(a)?(?(1)b|_)", r"a*+a", r"(?:a|ab)++_", r"(?=(a+))\1b", r"(a)|b\1", "(?!)"],
)
def test_references_and_possessive_repeats(pattern):
    tree, groups = parse(pattern, re.DOTALL, "search"), re.compile(pattern).groups
    for text in ("", "ab_ab", "abAB", "aab", "_", "aba_", "b", "aa_a"):
        assert backtrack.spans(tree, groups, text) == spans_by_re(pattern, "search", text), text


# With `re` alone, none of these would end within the suite's timeout.
@pytest.mark.parametrize("start", ["é", "雨"])
@pytest.mark.parametrize(
    ("pattern", "name", "ending"),
    [
        (GRIB, "_" * 240, ".grib2"),
        (GRIB, "_" * 1000, ".grib2"),
        (rf"(?!.*\.tmp){GRIB}$", "_" * 240, ".grib2"),
        (rf"(?={GRIB}).*", "_" * 240, ".grib2"),
        (r".?(\w+)+\.nc", "a" * 240, ".nc"),
        (r".?(a|aa|a?)*\b\.nc", "a" * 240, ".nc"),
        (r"^.?(_)(.*\1){12}\.nc", "_" * 80, ".nc"),
        (".?" + "a?" * 60 + "a{60}x", "a" * 60, "x"),
    ],
    ids=range(8),
)
def test_no_name_keeps_a_pattern_busy(pattern, name, ending, start):
    regex = Regex(pattern, re.DOTALL)
    assert regex.match(start + name) is regex.fullmatch(start + name) is regex.search(start + name) is None
    assert regex.match(start + name + ending).group() == start + name + ending


def test_groups_of_a_long_name():
    name = "_" * 300 + "a_b.nc"
    for regex in (Regex(r"(.*)_(.*)_(.*)_(x)?(.*)\.nc"), Regex(r"(?!x)(.*)_(.*)_(.*)_(x)?(.*)\.nc")):
        assert regex.match(name).groups("-") == ("_" * 298, "", "a", "-", "b")
    assert Regex(r"_.*_.*_.*a").without_first_match("in/" + name) == "in/_b.nc"


@pytest.mark.parametrize("pattern", [".*", r".*\.nc$", r"/radar/.*", r"\d+_\d+_\d+_[a-z]+\.(gif|png)"])
def test_usual_patterns_are_matched_by_re_with_nothing_between(pattern):
    assert Regex(pattern, re.DOTALL).match.__self__ == re.compile(pattern, re.DOTALL)


def test_a_usual_name_is_cheap_whatever_the_pattern_lacks_in_re2():
    url = "https://dd.example/model/" + "x" * 150 + "/CMC_glb_TMP.grib2"
    tree = parse(r"(?!.*tmp).*/model/.*_.*_.*\.grib2", re.DOTALL, "match")
    assert cost.steps(tree, len(url), url.count) < 100_000 < cost.steps(tree, len(url))


def test_one_that_was_used_can_be_sent_to_a_worker():
    regex = Regex(GRIB)
    assert not regex.match("_" * 240)
    assert pickle.loads(pickle.dumps(regex)) == regex


def test_rules_strip_and_steps_are_all_bounded(conf):
    name, slow = "_" * 240, ".*_" * 12 + "x"
    assert Matcher([Rule(False, slow, Origin("prune"))], 0).match(f"ftp://h/{name}", name) is None
    assert conf(f"strip {slow}\naccept .*", "subscribe").rules[0].strip.without_first_match(name) == name
    steps = (Step("one", Origin("test"), files=(slow,)),)
    assert not Stage(replace(conf("accept .*", "subscribe"), steps=steps)).steps_for(f"/in/{name}")
