"""Run by moto's own Python, with a port and a pair of keys. Moto checks signatures; without one, anyone may read."""

import json
import sys

from moto import settings
from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.server import create_backend_app
from werkzeug.serving import run_simple

port, access_key, secret_key = sys.argv[1:]
iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
iam.create_user("us-east-1", "owner")
policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
iam.put_user_policy("owner", "everything", json.dumps(policy))
key = iam.create_access_key("owner")
key.access_key_id, key.secret_access_key = access_key, secret_key
s3 = create_backend_app("s3")


def serve(environ, start_response):
    signed = "HTTP_AUTHORIZATION" in environ
    if not signed and environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<Error><Code>AccessDenied</Code></Error>"]
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0 if signed else float("inf")
    return s3(environ, start_response)


run_simple("127.0.0.1", int(port), serve)  # one request at a time, as that setting is shared
