"""sr_subscribe and sr_sarra: one instance."""

from contextlib import ExitStack, closing

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.remote.pool import Pool
from sr_poll.runtime.control import Control
from sr_poll.store.database import Database
from sr_poll.subscribe.download.after_download import Offer
from sr_poll.subscribe.pipeline import Subscriber


def run(config: Config, control: Control, offer: Offer | None = None) -> bool:
    """`offer` hands files to the sr_work config that `work` names."""
    credentials = Credentials()
    with ExitStack() as cleanup:
        database = cleanup.enter_context(Database(config.state_file))
        if control.instance <= 1:
            database.verify()
        subscriber = Subscriber(config, control, database, cleanup.enter_context(Pool(credentials)), credentials, offer)
        for part in (subscriber.health, subscriber.jobs, subscriber.inbox, subscriber.reporter):
            cleanup.enter_context(closing(part))
        subscriber.hooks.notify("on_start")
        cleanup.callback(subscriber.hooks.notify, "on_stop")
        announcer = subscriber.announcer
        if announcer:
            if config.settings.instances > 1:
                announcer.idle_wait = 0.1  # other instances cannot wake it
            announcer.start()
        control.progress = lambda: f"{subscriber.downloaded:,} downloaded"
        control.ready()
        fine = subscriber.run()
        sent = not announcer or announcer.finish(config.settings.timeout if control.once else 10, control.stopping)
        return fine and (not control.once or (sent and not subscriber.inbox.may_have_missed))
