from tests.rig.commands import Program, put


def test_check_refuses_an_sqlite_that_is_too_old(tmp_path):
    put(tmp_path, "sitecustomize.py", b"import sqlite3; sqlite3.sqlite_version_info = (3, 26, 0)")
    feed = Program("poll", "feed", "outlet url", "destination file:", environment={"PYTHONPATH": str(tmp_path)})
    assert "has SQLite 3.26.0, and sr_poll needs 3.34" in feed.run("check", expect=1).stderr
