"""Reads the HTML catalogs of a THREDDS server, whose links lead to pages about the files.

Each file is fetched from the server's `fileServer` service. Use it with `index_page catalog.html`.
"""

import re
from datetime import datetime
from urllib.parse import parse_qs, quote, unquote, urljoin, urlsplit

from sr_poll.plugin import SECOND, Entry, PageParent

SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGT]?)bytes")
TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z")


def on_html_page(parent: PageParent) -> bool:
    table = next((table for table in parent.soup.find_all("table") if "Dataset" in table.get_text()), None)
    if table is None or "/catalog/" not in parent.url:
        return True  # not a catalog: the built-in reader's verdict stands
    if b"</html>" not in parent.body.lower():
        raise ValueError("the catalog was cut short")
    parent.entries = []
    for row in table.find_all("tr"):
        link = row.select_one("a[href]")
        if link is None:
            continue
        address = urljoin(parent.url, str(link["href"]))
        facts = " ".join(cell.get_text() for cell in row.find_all("td")[1:])
        if dataset := parse_qs(urlsplit(address).query).get("dataset"):
            parent.entries.append(file_entry(parent.url, dataset[0], facts))
        elif address.startswith(urljoin(parent.url, ".")) and address.endswith("/catalog.html"):
            parent.entries.append(Entry(unquote(address.split("/")[-2]), "dir", url=address))
    return True


def file_entry(page_url: str, dataset: str, facts: str) -> Entry:
    """A dataset's identifier often differs from its path, so the path is taken from the catalog's address."""
    name = dataset.rpartition("/")[2]
    entry = Entry(name, url=urljoin(page_url, ".").replace("/catalog/", "/fileServer/", 1) + quote(name))
    if size := SIZE.search(facts):
        scale = 1000 ** " KMGT".index(size[2] or " ")
        entry = entry._replace(size=round(float(size[1]) * scale), size_exact=scale == 1)
    if time := TIME.search(facts):
        entry = entry._replace(mtime=datetime.fromisoformat(time[0]).timestamp() // 1, precision=SECOND)
    return entry
