#!/usr/bin/env python3
"""The smallest image credential provider. Its config is team-login.yaml."""

import os

from kubedevice import Credentials, ImageRequest, provide_credentials


def login(request: ImageRequest) -> Credentials:
    return Credentials("team", os.environ["TEAM_PASSWORD"], cache_by="Registry")


if __name__ == "__main__":
    provide_credentials(login)
