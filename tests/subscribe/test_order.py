from sr_poll.model import Announcement, Message
from sr_poll.subscribe.order import PathOrder
from sr_poll.subscribe.placement import Placement
from sr_poll.subscribe.task import Task


def task(target, operation="file", other=None):
    announcement = Announcement("file:", target, operation=operation)
    places = {"placement": Placement("/", target), "other": other and Placement("/", other)}
    return Task(Message("", "", b""), 0, announcement=announcement, **places)


def test_a_rename_waits_for_what_it_moves_and_holds_up_only_what_it_touches():
    order = PathOrder()
    inside, rename, after, unrelated = task("/a/f"), task("/b", "rename", "/a"), task("/b/g"), task("/ab")
    assert [order.join(each) for each in (inside, rename, after, unrelated)] == [True, False, False, True]
    assert [order.leave(each) for each in (unrelated, inside, rename, after)] == [[], [rename], [after], []]


def test_one_path_goes_in_order():
    order, tasks = PathOrder(), [task("/f"), task("/f", "remove"), task("/f")]
    assert [order.join(each) for each in tasks] == [True, False, False]
    assert [order.leave(each) for each in tasks] == [[tasks[1]], [tasks[2]], []]
