"""Totals by day: the command, its page, and Prometheus."""

import csv
import io
import json
import math
import random
import time

import pytest
from lxml import html
from prometheus_client.parser import text_string_to_metric_families

from sr_poll.cli.main import main
from sr_poll.model import DAY
from sr_poll.operations.report import as_day
from sr_poll.store.database import Database
from sr_poll.store.journal import Arrival, Journal
from sr_poll.store.totals import Totals
from sr_poll.system import places
from sr_poll.web.app import create_app
from tests.rig.commands import Program
from tests.store.test_formats import FORMAT_1

TODAY = int(time.time() // DAY * DAY)
FIGURES = ("day", "files", "bytes", "delay_median", "delay_95th", "delay_worst", "missed_deadlines")


def note(name, days_ago, *arrivals, missed=0, program="poll"):
    Program(program, name)
    with Database(places.state_file(program, name)) as database, database.transaction():
        if arrivals:
            Journal(database).note_arrivals(arrivals, TODAY - days_ago * DAY)
        for _ in range(missed):
            Journal(database).note_missed(TODAY - days_ago * DAY + 60)


@pytest.fixture
def report(capsys):
    def report(*words, program="poll", status=0):
        assert main(program, ["report", "--until", as_day(TODAY), *words]) == status
        return "".join(capsys.readouterr())

    return report


def lines(output, *names):
    return [tuple(line[name] for name in names or FIGURES) for line in map(json.loads, output.splitlines())]


def test_each_day_has_its_figures_and_a_quiet_one_has_zeros(report):
    note("radar", 40, Arrival("too old", 5, 5))
    note("radar", 2, *(Arrival(f"f{delay}", 1000, delay) for delay in range(1, 101)), missed=1)
    note("radar", 0, Arrival("slow", 500_000, 7 * 3600), missed=2)
    assert lines(report("radar", "--since", as_day(TODAY - 2 * DAY), "--json")) == [
        (as_day(TODAY - 2 * DAY), 100, 100_000, 50, 95, 100, 1),
        (as_day(TODAY - DAY), 0, 0, None, None, None, 0),
        (as_day(TODAY), 1, 500_000, 25_000, 25_000, 25_200, 2),
    ]
    assert " ".join(report("radar").splitlines()[-1].split()) == "radar total 101 600.0 kB 51s 96s 7h 3"
    assert len(lines(report("radar", "--since", "9999d", "--json"))) == 41


def test_percentiles_are_within_a_twentieth_of_the_true_ones(report):
    chance = random.Random(15)
    for day in range(20):
        delays = sorted(chance.lognormvariate(day / 2, 1.5) + 1 for _ in range(chance.randint(1, 300)))
        for part in (delays[::2], delays[1::2]):
            note("radar", day, *(Arrival("f", 1, delay) for delay in part))
        true = [delays[math.ceil(len(delays) * percent / 100) - 1] for percent in (50, 95, 100)]
        found = lines(report("radar", "--since", as_day(TODAY - day * DAY), "--json"))[0]
        assert found[3:6] == pytest.approx(true, rel=0.05) and found[3] <= found[4] <= found[5]


def test_what_is_estimated_or_left_out_is_said(report):
    note("rounded", 0, Arrival("a", 2_000_000, 30, True, True), Arrival("b", 1_000_000, 9 * DAY, kind="backlog"))
    note("rounded", 0, Arrival("b", kind="repeat"))
    note("partly", 0, Arrival("a", 2000, 1), Arrival("b", None, 1))
    note("sizeless", 0, Arrival("a"))
    said = " ".join(report().split())
    assert "rounded total 2 ~3.0 MB ~30s ~30s ~30s" in said and "partly total 2 >2.0 kB 1s" in said
    assert "sizeless total 1 unknown - - -" in said
    assert "1 with an estimated delay; 1 with no delay (old at the first pass, or not timed); 1 replayed" in said


def test_days_last_400_days_and_counters_for_ever():
    for days_ago in (402, 400, 9, 0):
        note("radar", days_ago, Arrival("a", 10, 2), Arrival("b", 20, 45))
    with Database(places.state_file("poll", "radar")) as database:
        totals = Totals(database)
        assert [(TODAY - day.start) // DAY for day in totals.days()] == [400, 9, 0]
        assert totals.delays(DAY, 0, TODAY) == [(2, 3), (45, 3)] and len(totals.periods(0, DAY)) == 1
    families = text_string_to_metric_families(create_app().test_client().get("/metrics").text)
    served = {(each.name, each.labels.get("le")): each.value for family in families for each in family.samples}
    assert (served["sr_poll_bytes_total", None], served["sr_poll_delay_seconds_sum", None]) == (120, 188)
    assert [served["sr_poll_delay_seconds_bucket", top] for top in ("1.0", "3.0", "60.0", "+Inf")] == [0, 4, 8, 8]


def test_format_1_brings_its_week_along_as_estimates(report):
    Program("poll", "radar")
    with Database(places.state_file("poll", "radar"), format=FORMAT_1) as database:
        rows = [(TODAY - DAY, 3, 300, 3, 30, 20), (TODAY - DAY + 600, 2, 200, 1, 50, 50), (TODAY, 1, 7, 0, 0, 0)]
        database.execute_rows("INSERT INTO arrivals VALUES {rows}", rows)
    found = lines(report("radar", "--json"), *FIGURES[1:6], "delays_estimated", "delays_unknown")
    assert found == [(5, 500, 10, 50, 50, 4, 1), (1, 7, None, None, None, 0, 1)]


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "+a;=1+1", "007", "MAR1", 'a",=1+1\n=2', "caf\udce9"])
def test_a_name_stays_text_in_a_spreadsheet(report, name):
    note(name, 0, Arrival("a", 5, 1.5))
    served = create_app().test_client().get(f"/report?csv=1&until={as_day(TODAY)}")
    assert served.mimetype == "text/csv" and served.data.decode("utf-8-sig") == report("--csv")
    (row,) = csv.DictReader(io.StringIO(report("--csv")))
    assert row["feed"] == "poll/" + name.replace("\n", "\\n").replace("\udce9", "\\xe9")
    assert [row[column] for column in FIGURES] == [as_day(TODAY), "1", "5", "1.5", "1.5", "1.5", "0"]
    assert not any(
        cell.startswith("=") for row in csv.reader(io.StringIO(report("--csv")), delimiter=";") for cell in row
    )


def test_sr_reports_on_all_programs_and_a_damaged_state_hides_no_other(report):
    note("radar", 0, Arrival("a"))
    note("decode", 0, Arrival("a"), Arrival("b"), program="work")
    assert lines(report("--json", program=None), "program", "files") == [("sr_poll", 1), ("sr_work", 2)]
    places.state_file("poll", "radar").write_bytes(b"x" * 9000)
    said = report(program=None, status=1)
    assert "is damaged" in said and "work/decode" in said
    client = create_app().test_client()
    shown = html.fromstring(client.get("/report").text)
    assert "is damaged" in shown.text_content() and shown.xpath("//td[@data-label='Files']/text()") == ["2"]
    assert [day["files"] for day in client.get("/api/report/work/decode").json["days"]][:1] == [2]
    assert client.get("/report?csv=1").status_code == 500


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--since lately", "neither like 6h"),
        ("--since 2999-01-01", "is after"),
        ("--csv --json", "not both"),
        ("--feed north", "no feed north"),
        ("absent", "no config 'absent'"),
    ],
)
def test_bad_usage_is_explained(report, words, complaint):
    note("radar", 0, Arrival("a"))
    assert complaint in report(*words.split(), status=2)
    assert create_app().test_client().get("/report?since=lately").status_code == 400
