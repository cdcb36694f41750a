"""The one table of programs. Settings and actions are offered by trait, and nothing else tests a program's name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from sr_poll.model import NOTHING


class Program(NamedTuple):
    name: str  # its command is sr_NAME, and its configs are in NAME/
    summary: str
    entry_point: str  # `module:function` beneath sr_poll, as text so that only the one in use is imported
    polls: bool = False  # lists a source and announces it, for each of its feeds
    posts: bool = False  # announces local files
    watches: bool = False  # and keeps looking for them
    consumes: bool = False  # takes announcements from a queue
    delivers: bool = False  # puts the file of each somewhere, here or on a server
    downloads: bool = False  # and that is here
    sends: bool = False  # or that is at a customer's, one for each of its feeds
    relays: bool = False  # announces again all that it takes, without being told to
    processes: bool = False  # runs steps on local files
    twin: str = ""  # Sarracenia's C program that does the same. The configs in its folder are found too
    defaults: Mapping[str, str] = NOTHING  # where they are not those of the table of settings

    @property
    def folders(self) -> tuple[str, ...]:
        return (self.name, self.twin) if self.twin else (self.name,)

    @property
    def passes_on(self) -> bool:
        """It takes announcements, and touches no file."""
        return self.consumes and not self.delivers

    @property
    def finds_files(self) -> bool:
        """A file's way begins with it."""
        return self.polls or self.posts

    @property
    def scans(self) -> bool:
        """It makes passes, and compares them with its record."""
        return self.polls or self.watches

    @property
    def is_a_command(self) -> bool:
        """And no service: it does what its command line says, and ends."""
        return self.posts and not self.watches

    @property
    def uses_a_broker(self) -> bool:
        return self.finds_files or self.consumes

    @property
    def has_feeds(self) -> bool:
        return self.polls or self.sends

    @property
    def has_jobs(self) -> bool:
        return self.consumes or self.processes

    @property
    def place_on_the_way(self) -> tuple[bool, ...]:
        """Of a file: announced, passed on, relayed, downloaded, processed."""
        return self.processes, self.consumes, self.delivers, not self.relays


_OF_POSTERS = {"accept_unmatch": "on", "events": "create,delete,link,modify", "inflight": "none", "sum": "d"}

# In the order in which a file passes through them.
_ROWS = (
    Program("poll", "Lists remote directories and announces each new or changed file.", "poll.feed:run", polls=True),
    Program(
        "watch",
        "Announces what appears, changes and goes in local directories.",
        "post.watch:run",
        posts=True,
        watches=True,
        twin="cpost",
        defaults=_OF_POSTERS,
    ),
    Program(
        "post",
        "Announces the local files that it is given.",
        "post.named:run",
        posts=True,
        defaults=_OF_POSTERS | {"settle": "0"},
    ),
    Program(
        "shovel",
        "Passes announcements on to another exchange or broker.",
        "subscribe.shovel:run",
        consumes=True,
        relays=True,
        twin="cpump",
        defaults={"mirror": "on", "accept_unmatch": "on"},
    ),
    Program(
        "winnow",
        "Passes on the first announcement of each product from redundant sources.",
        "subscribe.shovel:run",
        consumes=True,
        relays=True,
        defaults={"mirror": "on", "accept_unmatch": "on", "suppress_duplicates": "20m"},
    ),
    Program(
        "subscribe",
        "Downloads the files that are announced on a broker.",
        "subscribe.run:run",
        consumes=True,
        delivers=True,
        downloads=True,
        defaults={"chmod": "0", "sum": "s"},
    ),
    Program(
        "sarra",
        "Downloads announced files, and announces them again from here.",
        "subscribe.run:run",
        consumes=True,
        delivers=True,
        downloads=True,
        relays=True,
        defaults={"chmod": "0", "mirror": "on", "accept_unmatch": "on", "post_exchange": "xpublic", "sum": "s"},
    ),
    Program(
        "sender",
        "Uploads announced local files to the servers of customers.",
        "send.run:run",
        consumes=True,
        delivers=True,
        sends=True,
        defaults={"chmod": "0", "mirror": "on"},
    ),
    Program("work", "Runs steps on the files that arrive in a directory.", "work.worker:run", processes=True),
)
PROGRAMS = {program.name: program for program in _ROWS}


def named_if(trait: Callable[[Program], bool]) -> tuple[str, ...]:
    return tuple(program.name for program in _ROWS if trait(program))


ALL = tuple(PROGRAMS)
POLLERS = named_if(lambda program: program.polls)
POSTERS = named_if(lambda program: program.posts)
WATCHERS = named_if(lambda program: program.watches)
FINDERS = named_if(lambda program: program.finds_files)
SCANNERS = named_if(lambda program: program.scans)
SERVICES = named_if(lambda program: not program.is_a_command)
CONSUMERS = named_if(lambda program: program.consumes)
DELIVERERS = named_if(lambda program: program.delivers)
DOWNLOADERS = named_if(lambda program: program.downloads)
SENDERS = named_if(lambda program: program.sends)
SERVER_USERS = named_if(lambda program: program.polls or program.delivers)
FILE_HANDLERS = named_if(lambda program: program.uses_a_broker and not program.passes_on)
WINNOWS = named_if(lambda program: "suppress_duplicates" in program.defaults)
RELAYS = named_if(lambda program: program.relays)
SUBSCRIBERS = named_if(lambda program: program.downloads and not program.relays)
PROCESSORS = named_if(lambda program: program.processes)
BROKER_USERS = named_if(lambda program: program.uses_a_broker)
JOB_KEEPERS = named_if(lambda program: program.has_jobs)
