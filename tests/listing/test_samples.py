"""Every sample in samples/, against its recorded answer."""

import pytest

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_list, parse_mlsd, parse_page
from tests.rig.listings import SAMPLES, Sample

NEEDS_PLUGIN = "http/thredds-html"
NAMES = sorted(
    str(path.relative_to(SAMPLES)).removesuffix(".expected.json") for path in SAMPLES.glob("*/*.expected.json")
)


def read(sample, data):
    facts = sample.facts
    if "base_url" in facts:
        return parse_page(sample.page._replace(body=data), sample.now, timezone=facts["timezone"])
    if facts["command"] == "LIST":
        return parse_list(data, sample.now, timezone=facts["timezone"], encoding=facts["encoding"])
    return parse_mlsd(data, encoding=facts["encoding"])


def test_samples_are_there():
    assert len(NAMES) == 39


@pytest.mark.parametrize("name", NAMES)
def test_sample(name):
    sample = Sample(name)
    if sample.facts["entries"] is None or name == NEEDS_PLUGIN:
        with pytest.raises(NotAListing, match=r"login page|on_html_page thredds"):
            read(sample, sample.data)
    else:
        sample.check(read(sample, sample.data))


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("http/")])
def test_a_page_cut_anywhere_is_refused_or_still_whole(name):
    sample = Sample(name)
    for length in range(0, len(sample.data), len(sample.data) // 150 + 1):
        try:
            listing = read(sample, sample.data[:length])
        except NotAListing:
            continue
        sample.check(listing)
