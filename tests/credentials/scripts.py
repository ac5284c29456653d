"""Providers as shell scripts, which start quickly."""

import asyncio
import json
import shlex

from kubedevice.credentials.config import ProviderConfig
from kubedevice.credentials.images import parse_image
from kubedevice.credentials.plugin import Provider
from kubedevice.credentials.pods import Pod, ServiceAccount
from kubedevice.model.codec import from_json
from tests.credentials.configs import PROTOCOL, provider

PASSWORD = 'open "ses/ame"'
POD = Pod("default", "pod", "1", ServiceAccount("red", "2"))


def answer(**changes):
    auth = {"*.example": {"username": "user", "password": PASSWORD}}
    fields = {"apiVersion": f"{PROTOCOL}/v1", "kind": "CredentialProviderResponse", "cacheKeyType": "Image"}
    return json.dumps(fields | {"auth": auth} | changes)


def prints(text, to=1):
    return f"printf %s {shlex.quote(text)} >&{to}\n"


def install(directory, script, name="one"):
    """It adds each request to the file `requests`."""
    path = directory / name
    path.write_text(f'#!/bin/sh\ncd "{directory}"\nread -r request\nprintf "%s\\n" "$request" >>requests\n{script}')
    path.chmod(0o755)


def scripted(directory, script, options=None, **config):
    settings = from_json(ProviderConfig, provider(**{"matchImages": ["*.example"]} | config))
    install(directory, script, settings.name)
    return Provider(settings, directory, **options or {})


def requests(directory):
    path = directory / "requests"
    return [json.loads(each) for each in path.read_text().splitlines()] if path.exists() else []


def consult(asked, image="a.example/x", pod=POD):
    return asyncio.run(asked.consult(parse_image(image), pod))
