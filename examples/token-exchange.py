#!/usr/bin/env python3
"""An image credential provider that trades the pod's service account token for a registry's (RFC 8693).

Its config is token-exchange.yaml.
"""

import json
import os
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlencode, urlsplit

from kubedevice import Credentials, ImageRequest, provide_credentials


def exchange(request: ImageRequest) -> Credentials | None:
    if not request.token:
        return None
    endpoint = urlsplit(os.environ["TOKEN_ENDPOINT"])
    if endpoint.scheme != "https" and endpoint.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("TOKEN_ENDPOINT must use https")
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "subject_token": request.token,
        "audience": request.registry,
        "client_id": request.annotations["registry.example.com/client-id"],
    }
    connection = (HTTPSConnection if endpoint.scheme == "https" else HTTPConnection)(endpoint.netloc, timeout=20)
    connection.request("POST", endpoint.path, urlencode(form), {"Content-Type": "application/x-www-form-urlencoded"})
    response = connection.getresponse()
    if response.status != 200:
        raise PermissionError(f"{endpoint.netloc} answered {response.status} {response.reason}")
    granted = json.load(response)
    # Half of its life, so that a pull never starts with a token that is about to expire.
    seconds = granted.get("expires_in", 0) / 2
    return Credentials("oauth2", granted["access_token"], cache_by="Registry", cache_seconds=seconds)


if __name__ == "__main__":
    provide_credentials(exchange)
