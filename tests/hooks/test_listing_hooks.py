"""on_line and on_html_page."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_list
from sr_poll.model import SECOND, Entry, Listing
from tests.rig.listings import Sample
from tests.rig.plugins import DIRECTORY, NOW, entry, load_hooks, screen


def on_line(folder, body, lines=""):
    return load_hooks(folder, f"on_line mine\n{lines}", mine=f"def on_line(parent):\n {body}")


def on_page(folder, body):
    source = f"from sr_poll.plugin import Entry\ndef on_html_page(parent):\n {body}\n return True"
    return load_hooks(folder, "on_html_page mine", mine=source)


def test_line_mode_applies_chmod_where_the_mode_is_known(tmp_path):
    hooks = load_hooks(tmp_path, "chmod 044")
    entries = [entry("open"), entry("group", mode=0o640), entry("d", kind="dir", mode=0o700), entry("web", mode=None)]
    assert screen(hooks, *entries) == ([entries[0], entries[3]], {"group": "line_mode", "d": "line_mode"}, {}, [])
    assert not hooks.wants_lines


def test_lines_have_single_blanks_and_the_name_at_word_8(tmp_path, caplog):
    hooks = on_line(tmp_path, "parent.logger.warning(parent.line); return True")
    data = b"-rw-r--r--   1 ops   ops    4 Jan 02 06:47  a  b\r\n03-09-26  10:15PM  <DIR>  d\r\n"
    listing = parse_list(data, NOW, keep_lines=hooks.wants_lines)
    assert hooks.screen(listing, DIRECTORY, NOW).entries == listing.entries
    assert caplog.messages == ["-rw-r--r-- 1 ops ops 4 Jan 02 06:47  a  b", "drwxr-xr-x 1 0 0 0 Mar 09 22:15 d"]


def test_false_and_none_veto(tmp_path):
    hooks = on_line(tmp_path, "return {'a': True, 'b': False}.get(parent.entry.name)")
    assert screen(hooks, *map(entry, "abc")) == ([entry("a")], {"b": "mine", "c": "mine"}, {}, [])


@pytest.mark.parametrize(
    "change",
    [
        "parent.line = parent.line.replace(' 5 ', ' 7 ').replace('name', 'other')",
        "parent.entry = parent.entry._replace(size=7, name='other')",
    ],
)
def test_a_rewrite_changes_only_the_facts_that_differ(tmp_path, change):
    given = entry("name", mode=None, mtime=NOW - 7, precision=SECOND, url="http://127.0.0.1/x")
    hooks = load_hooks(
        tmp_path,
        "timezone Asia/Tokyo\non_line a\non_line b",
        a=f"def on_line(parent): {change}; return True",
        b="def on_line(parent): return parent.line.split()[4] == '7' and parent.entry.size == 7",
    )
    assert screen(hooks, given).entries == [given._replace(size=7)]


def test_a_raise_holds_back_that_file_alone_and_is_logged_once(tmp_path, caplog):
    hooks = on_line(tmp_path, "return parent.entry.size or sys.exit(parent.entry.name)")
    result = screen(hooks, entry("good"), *(entry(f"bad{number}", 0) for number in range(1000)))
    assert (result.entries, result.vetoed, len(result.failed)) == ([entry("good")], {}, 1000)
    assert result.failed["bad7"] == "plugin mine failed in on_line: SystemExit: bad7"
    assert len(caplog.records) == 1
    assert f'"{tmp_path}/mine.py", line 2' in caplog.text


def test_a_password_in_an_exception_is_not_logged(tmp_path, caplog):
    result = screen(on_line(tmp_path, "raise OSError('ftp://u:' + 'terces'[::-1] + '@h/')"), entry("a"))
    assert "ftp://u@h/" in result.failed["a"]
    assert "secret" not in caplog.text


def test_an_unreadable_line_can_be_mended(tmp_path):
    source = """
        def on_line(parent):
            if parent.entry is None and "|" in parent.line:
                name, mode = parent.line.split("|")
                parent.line = f"-{mode} 1 a b 5 Mar 10 14:29 {name}"
            return parent.line != "HEADER"
    """
    hooks = load_hooks(tmp_path, "on_line mend", mend=source)
    lines = ["HEADER", "a b|rw-r--r--", "a b|rw-r--r--", "locked|---------", "noise", "../x|rw-r--r--", "a|b|c"]
    assert screen(hooks, unreadable=lines) == ([entry("a b")], {"locked": "line_mode"}, {}, lines[4:])
    with pytest.raises(NotAListing, match="noise"):
        screen(hooks, unreadable=["noise"])


def test_hooks_take_turns(tmp_path):
    hooks = on_line(tmp_path, "before = parent.line; time.sleep(0.001); return parent.line == before")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: screen(hooks, entry(str(number))), range(40)))
    assert [result.entries for result in results] == [[entry(str(number))] for number in range(40)]


def test_a_page_hook_can_trim_what_the_built_in_reader_found(tmp_path):
    sample = Sample("http/nginx-json")
    whole = load_hooks(tmp_path, "").read_page(sample.page, sample.now).entries
    trimmed = on_page(tmp_path, "del parent.entries['subdir/']").read_page(sample.page, sample.now).entries
    assert trimmed == [each for each in whole if each.name != "subdir"] != whole


def test_a_page_hook_gives_lines_or_entries(tmp_path):
    page = Sample("http/thredds-html").page
    lines = "{'a b': '-rwxr-xr-x 1 101 10 5 Mar 10 14:29 a b', 'd/': 'drwxr-xr-x 1 101 10 - ? d/'}"
    assert on_page(tmp_path, f"parent.entries = {lines}").read_page(page, NOW).entries == [
        entry("a b", mode=0o755),
        Entry("d", "dir", mode=0o755),
    ]
    hooks = on_page(tmp_path, "parent.entries = [Entry(parent.soup.th.text, url=parent.url), Entry('../x')]")
    assert hooks.read_page(page, NOW) == Listing([Entry("Dataset", url=page.url)], ["../x"])
    assert on_page(tmp_path, "parent.entries = []").read_page(page, NOW) == Listing([], [])


@pytest.mark.parametrize(
    ("sample", "body", "cause"),
    [
        ("thredds-html", "len(parent.entries), parent.data, parent.parent.chmod", "pages about the files"),
        ("not-a-listing-login", "parent.entries = {}", "login page"),
        ("nginx-html", "1 / 0", "plugin mine failed"),
        ("nginx-html", "parent.entries = ['a.txt']", "list of Entry"),
    ],
)
def test_a_page_that_no_hook_reads_is_no_listing(tmp_path, sample, body, cause):
    with pytest.raises(NotAListing, match=cause):
        on_page(tmp_path, body).read_page(Sample(f"http/{sample}").page, NOW)
