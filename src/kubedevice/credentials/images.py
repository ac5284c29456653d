"""Image names, normalised as the kubelet does before it looks for credentials."""

import re
from typing import NamedTuple

from kubedevice.model.problems import InputError, quoted

DOCKER_HUB, DOCKER_INDEX = "docker.io", "index.docker.io"

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?")
_COMPONENT = re.compile(r"[a-z0-9]++(?:(?:\.|__?|-+)[a-z0-9]++)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_LONGEST_PATH = 255
_LONGEST_NAME = 1024


class Image(NamedTuple):
    """An image name, split into its parts."""

    registry: str
    path: str
    tag: str
    digest: str

    @property
    def name(self) -> str:
        """Without tag or digest: what providers are asked about."""
        return f"{self.registry}/{self.path}"

    @property
    def reference(self) -> str:
        """The same for all spellings of one image."""
        return f"{self.name}@{self.digest}" if self.digest else f"{self.name}:{self.tag or 'latest'}"


def parse_image(text: str) -> Image:
    """Splits and normalises an image name. Raises InputError."""
    rest, at, digest = text.partition("@")
    registry, slash, path = rest.partition("/")
    if not slash or not (registry == "localhost" or re.search("[.:A-Z]", registry)):
        registry, path = DOCKER_HUB, rest
    path, colon, tag = path.partition(":")
    if registry == DOCKER_INDEX:
        registry = DOCKER_HUB
    if registry == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"

    if len(text) > _LONGEST_NAME or len(path) > _LONGEST_PATH:
        problem = f"its path may have at most {_LONGEST_PATH} characters"
    elif "://" in text:
        problem = "it must not have a scheme"
    elif re.fullmatch("[0-9a-f]{64}", text):
        problem = "it is an image's id"
    elif at and not _DIGEST.fullmatch(digest):
        problem = "a digest is `sha256:` and 64 hexadecimal digits"
    elif not (_REGISTRY.fullmatch(registry) or _COMPONENT.fullmatch(registry)):
        problem = "its registry must be a host, with or without a port"
    elif not all(map(_COMPONENT.fullmatch, path.split("/"))):
        problem = "its path must be lower-case letters and digits, with '.', '_', '-' or '/' between them"
    elif colon and not _TAG.fullmatch(tag):
        problem = "a tag is up to 128 letters, digits, '_', '.' and '-'"
    else:
        return Image(registry, path, tag, digest)
    shown = re.sub(r":[^:@]*@(?=[^@]*/)", ":***@", text[:_LONGEST_NAME])  # user:password@host/path
    raise InputError(f"{quoted(shown)} is not an image name: {problem}")
