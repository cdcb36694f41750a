"""RHEL, Rocky and Alma 9 have SQLite 3.34."""

import ast
import os
import re
import sqlite3
import subprocess
import sys

import psutil
import pytest

from sr_poll.errors import StateError
from sr_poll.store.database import Database
from tests.rig.processes import CHECKOUT, TOOLS

TOO_NEW = re.compile(
    r"""\b(RETURNING | ON\s+CONFLICT\s+DO\s+UPDATE | DROP\s+COLUMN | MATERIALIZED | STRICT | DISTINCT\s+FROM
          | (RIGHT|FULL)\s+(OUTER\s+)?JOIN | pragma_table_list)\b
      | ->
      | (?<![\w.])(?i:unixepoch | format | concat(_ws)? | string_agg | octet_length | timediff | unhex | jsonb\w* | if
          | json_pretty | sign | ceil(ing)? | floor | trunc | mod | pow(er)? | sqrt | exp | ln | log(2|10)?)\(""",
    re.VERBOSE,
)


def sql_of_the_store():
    """Every string but the docstrings, as a statement may be put together from any of them."""
    for path in CHECKOUT.glob("sr_poll/store/**/*.sql"):
        yield path.name, re.sub("--.*", "", path.read_text())
    for path in CHECKOUT.glob("sr_poll/store/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield f"{path.name}:{node.lineno}", node.value


def test_no_statement_uses_what_came_after_3_34():
    texts = list(sql_of_the_store())
    assert any("ON CONFLICT (" in text for _, text in texts)
    assert [(where, found[0]) for where, text in texts if (found := TOO_NEW.search(text))] == []


@pytest.mark.parametrize("sql", ["DELETE FROM t RETURNING a", "ON CONFLICT\n DO UPDATE", "a ->> 1", "SELECT floor(a)"])
def test_newer_sql_is_noticed(sql):
    assert TOO_NEW.search(sql)


def test_an_older_sqlite_is_refused_before_any_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(StateError, match=r"has SQLite 3\.26\.0, and sr_poll needs 3\.34 or later"):
        Database(tmp_path / "state.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.conda
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("tests", ["store", "poll", "subscribe", "work", "runtime", "broker/test_local.py"])
def test_on_3_34(tests, tmp_path):
    """Our own library is loaded behind it, for the functions that Python was linked to and that we never call."""
    ours = {each.path for each in psutil.Process().memory_maps() if "libsqlite3" in each.path}
    environment = os.environ | {"LD_PRELOAD": " ".join([str(TOOLS / "sqlite-3.34/lib/libsqlite3.so.0"), *ours])}

    def python(*words):
        done = subprocess.run([sys.executable, *words], cwd=CHECKOUT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
        return done.stdout

    assert python("-c", "import sqlite3; print(sqlite3.sqlite_version)").startswith("3.34."), "run ./run test --all"
    python("-m", "pytest", "--quiet", f"--basetemp={tmp_path}/t", f"tests/{tests}")
