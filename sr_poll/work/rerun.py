"""Whether a job that has ended can run again. It needs no config, so the status page can ask for each row."""

import os

from sr_poll.store.database import Database
from sr_poll.store.items import MOVE, THEN, Item, Items
from sr_poll.store.jobs import Job, Jobs
from sr_poll.watch.stamps import look
from sr_poll.work.plan import made_it_done, unchanged


def obstacle(database: Database, job: Job) -> str | None:
    """Why not."""
    if job.step == MOVE and job.status == "done":
        return "it has moved its file on"
    if job.file and not os.path.lexists(job.file):
        return f"its file is no longer at {job.file}"
    if not job.file or THEN in job.params:
        return None
    item = Items(database).get(job.file)
    if item and (item.jobs.get(job.step) == job.id or made_it_done(Jobs(database), job, item)) and _is_there(item):
        return None
    return "its file has been replaced by another version, which gets jobs of its own"


def _is_there(item: Item) -> bool:
    try:
        return not item.left and unchanged(item, item.path, look(item.path))
    except OSError:
        return True  # the job will say what is wrong with it
