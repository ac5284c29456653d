"""The provider's side."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest

from kubedevice import Credentials, ImageRequest
from kubedevice.credentials.keyring import Login
from kubedevice.credentials.protocol import Request, Response, decode_response
from tests.credentials.configs import PROTOCOL
from tests.support.command import EXAMPLES

REQUEST = Request(f"{PROTOCOL}/v1beta1", "a.example/x", "the-token", (("registry.example.com/client-id", "red"),))


def ask(*arguments, request=None, **environment):
    stdin = REQUEST.encode() if request is None else request
    return subprocess.run([sys.executable, *arguments], input=stdin, capture_output=True, env=environment, timeout=60)


def ask_function(source, request=None):
    header = "import os, sys\nfrom kubedevice import Credentials as C, provide_credentials"
    return ask("-c", f"{header}\n{source}\nprovide_credentials(f)", request=request)


@pytest.mark.parametrize(
    ("source", "response"),
    [
        ("def f(r): print('noise'); os.write(1, b'more')", Response("Image", 0, ())),
        ("async def f(r): return C('u', r.token)", Response("Image", None, (Login("a.example/x", "u", "the-token"),))),
        (
            "def f(r): return [C('a', '', match='*.io', cache_by='Global', cache_seconds=100), "
            "C('b', '', cache_by='Registry', cache_seconds=1e99)]",
            Response("Registry", 100, (Login("*.io", "a", ""), Login("a.example", "b", ""))),
        ),
    ],
)
def test_a_function_becomes_an_answer(source, response):
    done = ask_function(source)
    assert (done.returncode, decode_response(done.stdout, REQUEST.api_version)) == (0, response)


@pytest.mark.parametrize(
    ("source", "request_", "said"),
    [
        ("def f(r): raise KeyError(f'no {r.token}')", None, "KeyError: 'no ***'\n  at <string>:3 in f"),
        ("def f(r): return 'u', 'sesame'", None, "TypeError: a provider must return Credentials"),
        ("f = None", b"the-token", "expected a CredentialProviderRequest on standard input"),
    ],
)
def test_a_failure_is_told_without_secrets(source, request_, said):
    done = ask_function(source, request_)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.decode().startswith(said)
    assert b"the-token" not in done.stderr
    assert b"sesame" not in done.stderr


def test_it_imports_little():
    loaded = ask_function("def f(r): print(*sys.modules)").stderr.decode().split()
    assert "kubedevice.credentials.provider" in loaded
    assert not {"asyncio", "dataclasses", "msgspec", "kubedevice.model"} & set(loaded)


def test_reprs_hold_no_secret():
    assert "sesame" not in repr([Credentials("sesame", "sesame"), ImageRequest("a", token="sesame")])


def test_the_example_exchanges_the_token():
    forms = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            forms.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
            self.send_response_only(200 if len(forms) == 1 else 403)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": "traded", "expires_in": 600}).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/token"
        granted, refused = (ask(EXAMPLES / "token-exchange.py", TOKEN_ENDPOINT=address) for _ in range(2))
        server.shutdown()
    assert [forms[0][key] for key in ("subject_token", "audience", "client_id")] == ["the-token", "a.example", "red"]
    login = Login("a.example", "oauth2", "traded")
    assert decode_response(granted.stdout, REQUEST.api_version) == Response("Registry", 300, (login,))
    assert (refused.returncode, b"answered 403 Forbidden" in refused.stderr) == (1, True)
