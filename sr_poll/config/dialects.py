"""The one table of dialects: whose meaning a config's words have. Nothing else tests a dialect's name."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sr_poll.system import places

SITE_HOME = Path("/etc/xdg")


class Dialect(NamedTuple):
    """The defaults and meanings of single settings are in the table of settings."""

    name: str
    folder: str  # beneath ~/.config
    shared_files: tuple[str, ...]  # what each config starts from, in order
    variables: Mapping[str, str]  # its own, each as a text that may hold other variables
    # Reading
    is_lenient: bool = False  # an unknown option, or a word left over, gets a notice and is not refused
    is_strictly_ordered: bool = False  # an option never holds for a rule or a subtopic above it
    capitals_name_options: bool = False  # ${EXCHANGE} is ${exchange}
    has_local_dates: bool = False  # and not UTC
    # Rules
    rules_see_names: bool = True  # as well as URLs
    rules_follow_directories: bool = True  # or else each holds for all that a poll lists
    # In `strip`, `flatten`, ${BUPL} and from a login directory; `base_dir` is stripped.
    takes_paths_literally: bool = False
    sundew_colons: int = 1  # rules see the `sundew_extension` after a path that has fewer
    has_whole_sundew_names: bool = False  # file options see the `sundew_extension`, and TIME is when it was announced
    # Brokers
    has_several_brokers: bool = False  # a second `broker`, `post_broker` or `vip` adds to the first
    has_user_exchanges: bool = False  # one reads xs_USER by default, and MQTT topics always start with the exchange
    posts_as_written: bool = False  # a consumer announces if it has a `post_broker`, and nothing is guessed of that
    headers_replace: bool = False  # `header` beats what a message has
    dropped_plugins: tuple[str, ...] = ()  # v2's, whose lines do nothing
    follows_sr3: bool = False  # sr3 may have run the config, and left a queue and retries
    # Plugins
    has_callbacks: bool = False  # a DESTFNSCRIPT names one, and so may the name of a plugin that is not there

    @property
    def root(self) -> Path:
        return places.config_root().with_name(self.folder)

    @property
    def site_root(self) -> Path:
        return SITE_HOME / self.folder

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.root) or path.is_relative_to(self.site_root)


V2 = Dialect("v2", "sarra", ("default", "admin", "{program}"), {"PROGRAM": "sr_${COMPONENT}"})
SR3 = Dialect(
    "sr3",
    "sr3",
    ("admin", "default"),
    {"PROGRAM": "${COMPONENT}", "INSTANCE": "01", "baseUrlPath": "${BUP}", "baseUrlPathLast": "${BUPL}"},
    is_lenient=True,
    is_strictly_ordered=True,
    capitals_name_options=True,
    has_local_dates=True,
    rules_see_names=False,
    rules_follow_directories=False,
    takes_paths_literally=True,
    sundew_colons=2,
    has_whole_sundew_names=True,
    has_several_brokers=True,
    has_user_exchanges=True,
    posts_as_written=True,
    headers_replace=True,
    dropped_plugins=(
        *("msg_by_source", "msg_by_user", "msg_download", "msg_from_cluster", "msg_gts2wistopic"),
        *("msg_overwrite_sum", "msg_stdfiles", "msg_stopper", "post_rate_limit"),
    ),
    follows_sr3=True,
    has_callbacks=True,
)
DIALECTS = {dialect.name: dialect for dialect in (V2, SR3)}


def by_place(path: Path) -> Dialect:
    return SR3 if SR3.holds(path) else V2


def own_first(dialect: Dialect) -> list[Dialect]:
    """The order in which their folders are searched for what a config of this dialect names."""
    return sorted(DIALECTS.values(), key=lambda each: each != dialect)
