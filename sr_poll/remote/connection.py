"""What a protocol provides. Its host does the queueing, the limits and the back-off."""

from abc import ABC, abstractmethod
from typing import ClassVar

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import stops_everything
from sr_poll.remote.account import Account
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.signals import Lost
from sr_poll.remote.worker import Worker


class Connection(ABC):
    pipelined: ClassVar[bool] = False  # carries many requests at once
    logs_in: ClassVar[bool] = True  # `open` is an attempt to log in
    broken: ClassVar[tuple[type[Exception], ...]] = (Lost, OSError, EOFError)  # how a lost connection shows

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        self.endpoint = endpoint
        self.account = account
        self.deadline = deadline

    @staticmethod
    @abstractmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        """The server that the limits hold for."""

    @abstractmethod
    def open(self) -> None:
        """Connect and log in."""

    @abstractmethod
    def identify(self) -> str:
        """In place of `open`: check the server's key or certificate, and return its fingerprint. May be Unpinned."""

    @abstractmethod
    def serve(self, worker: Worker) -> None:
        """Answer the worker's requests until it has no more. What is raised ends the connection."""

    @abstractmethod
    def close(self) -> None:
        """Never waits for the server, and never raises."""


class OneAtATime(Connection):
    """Has a method for each action, which takes the request and returns its result."""

    worker: Worker
    in_step = True  # false while a reply is still owed

    def serve(self, worker: Worker) -> None:
        self.worker = worker
        while self.in_step and (request := worker.next()):
            try:
                result = getattr(self, request.action)(request)
            except Exception as error:
                if stops_everything(error) or isinstance(error, self.broken):
                    raise
                self.deadline.check()
                self.deadline.stop()
                worker.fail(request, error)
            else:
                self.deadline.stop()
                worker.succeed(request, result)
                del result  # a listing may be large, and the wait for the next request long
            del request
