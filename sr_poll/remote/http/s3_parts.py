"""A large object goes in parts, by s3transfer. Its requests are sent by us, with the trust and limits of all others."""

import contextlib
import functools
import io
import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sr_poll.errors import RemoteError, Unavailable, Unsupported
from sr_poll.model import DAY
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import BIG

MOST_PARTS = 10_000
PARTS_AT_ONCE = 6
BUCKET, KEY = "bucket", "key"  # the library's names for them, which go nowhere

logging.getLogger("s3transfer").setLevel(logging.WARNING)
_making = threading.Lock()


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


Send = Callable[[str, bool, str, bytes], Reply]  # the method, whether it is about the bucket, the query and the body


class _Stream(io.BytesIO):
    def stream(self) -> list[bytes]:
        return [self.read()]


def upload_in_parts(file: Outgoing, key: str, send: Send) -> None:
    """Blocks. The library aborts an upload that fails. What a kill or a cut link has left is aborted by a later one."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from s3transfer.manager import TransferConfig, TransferManager
    except ImportError:
        advice = "In the checkout, run: pip install '.[s3]'"
        raise Unsupported(f"{key}: an object of {BIG >> 20} MiB or more needs boto3. {advice}") from None
    config = TransferConfig(
        multipart_threshold=BIG,
        multipart_chunksize=max(BIG, file.size // MOST_PARTS + 1),
        max_request_concurrency=PARTS_AT_ONCE,
        max_in_memory_upload_chunks=PARTS_AT_ONCE,
    )
    refusals = (RemoteError, BotoCoreError, ClientError)
    try:
        with contextlib.closing(_client(send)) as client:
            with contextlib.suppress(*refusals):  # younger ones may be another machine's, and under way
                _abort_unfinished(client, key, time.time() - DAY)
            with TransferManager(client, config) as manager:
                manager.upload(file, BUCKET, KEY).result()
            with contextlib.suppress(*refusals):
                _abort_unfinished(client, key, float("inf"))
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"{key}: {error}") from error


def _abort_unfinished(client: Any, key: str, begun_before: float) -> None:
    for upload in client.list_multipart_uploads(Bucket=BUCKET, Prefix=key).get("Uploads", ()):
        begun = upload["Initiated"].timestamp() if "Initiated" in upload else time.time()
        if upload.get("Key") == key and begun < begun_before:
            client.abort_multipart_upload(Bucket=BUCKET, Key=KEY, UploadId=upload["UploadId"])


def _client(send: Send) -> Any:
    """It has no keys and no address, and opens no connection."""
    from botocore import UNSIGNED
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config

    def send_instead(request: Any, **_: object) -> Any:
        url, body = urlsplit(request.url), request.body or b""
        data = body if isinstance(body, bytes) else body.read()
        reply = send(request.method, not url.path.endswith(KEY), url.query, data)
        return AWSResponse(request.url, reply.status, reply.headers, _Stream(reply.body))

    config = Config(
        signature_version=UNSIGNED,
        s3={"addressing_style": "path"},
        retries={"total_max_attempts": 1},
        defaults_mode="legacy",
        request_checksum_calculation="when_required",
    )
    with _making:
        client = _session().create_client("s3", "us-east-1", endpoint_url="http://store.invalid", config=config)
    client.meta.events.register("before-send.s3", send_instead)
    return client


@functools.cache  # it keeps the description of S3, which is slow to load
def _session() -> Any:
    import botocore.session

    return botocore.session.Session()
