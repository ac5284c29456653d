"""How long a credential provider written in Python takes to answer, start to exit."""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from bench.measure import ROOT, Table

REQUEST = {
    "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
    "kind": "CredentialProviderRequest",
    "image": "registry.example.com/team/model",
    "serviceAccountToken": "sample",
    "serviceAccountAnnotations": {"registry.example.com/client-id": "team"},
}


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "sample", "expires_in": 600}')


def milliseconds(variables: dict[str, str], *arguments: str) -> float:
    """The median of 15 requests, after one that caches the bytecode."""
    environment = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    command, request, times = [sys.executable, *arguments], json.dumps(REQUEST).encode(), []
    for _ in range(16):
        started = time.perf_counter()
        subprocess.run(command, input=request, stdout=subprocess.DEVNULL, cwd=ROOT, env=environment, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:]) * 1000


def main() -> None:
    table = Table()
    with HTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"TEAM_PASSWORD": "sample", "TOKEN_ENDPOINT": f"http://127.0.0.1:{server.server_port}/token"}
        python = milliseconds({}, "-c", "pass")
        for what, example in (
            ("a credential provider", "team-login"),
            ("one that exchanges a token", "token-exchange"),
        ):
            taken = milliseconds(variables, f"examples/{example}.py")
            table.row(what, taken, "ms", 100, f"{taken / python:.1f} x python")
        server.shutdown()
    table.finish()


if __name__ == "__main__":
    main()
