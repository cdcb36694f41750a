"""The base of every protocol whose connection carries one request at a time."""

from abc import abstractmethod

from sr_poll.errors import Unsupported, stops_everything
from sr_poll.model import Entry, Listing
from sr_poll.remote.request import Request
from sr_poll.remote.threaded import Connection, ConnectionThread


class OneAtATime(Connection):
    """Has a method for each of `Site`'s, with the same contract, which blocks under the deadline.

    An error in `broken`, or an Unreachable, ends the connection. Any other fails that request alone.
    """

    thread: ConnectionThread
    in_step = True  # false while a reply is still owed

    @abstractmethod
    def list(self, request: Request) -> Listing:
        """A `Spool` keeps it within the limits of a listing."""

    @abstractmethod
    def stat(self, request: Request) -> Entry: ...

    @abstractmethod
    def fetch(self, request: Request) -> Entry:
        """Through a `Download`, which resumes, paces and checks."""

    def home(self, request: Request) -> str:
        return "/"

    def mtime(self, request: Request) -> Entry:
        return self.stat(request)

    def real_path(self, request: Request) -> str:
        """Where there are no links."""
        self.stat(request)
        return "/" + request.path.strip("/")

    def remove(self, request: Request) -> None:
        raise Unsupported(f"{request.path}: nothing can be deleted through {self.endpoint.scheme}:")

    def write(self, request: Request) -> object:
        """Every way of writing: a `Writer` does them all."""
        raise Unsupported(f"{request.path}: nothing can be written through {self.endpoint.scheme}:")

    def serve(self, thread: ConnectionThread) -> None:
        self.thread = thread
        while self.in_step and (request := thread.wait_for_request()):
            try:
                result = self.write(request) if request.writes else getattr(self, request.action)(request)
            except Exception as error:
                if stops_everything(error) or isinstance(error, self.broken):
                    raise
                self.deadline.check()
                self.deadline.stop()
                thread.fail(request, error)
            else:
                self.deadline.stop()
                thread.succeed(request, result)
                del result  # a listing may be large, and the wait for the next request long
            del request
