"""Plain HTTP to the real API server, for tests that choose their own media types."""

import json
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection


@contextmanager
def raw_api():
    """Gives `call(method, path, body, content_type, accept)`, which returns the status and the reply."""
    with subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            with closing(HTTPConnection(proxy.stdout.readline().split()[-1], timeout=30)) as connection:

                def call(method, path, body=None, content_type="application/json", accept="application/json"):
                    text = None if body is None else json.dumps(body)
                    connection.request(method, path, text, {"Content-Type": content_type, "Accept": accept})
                    reply = connection.getresponse()
                    return reply.status, json.load(reply) if accept == "application/json" else reply.read()

                yield call
        finally:
            proxy.terminate()


def root_of(api_version):
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
