"""Reads a config file's top level."""

import os
from pathlib import Path

from kubedevice.drivers.host.config import DEFAULT_DOMAIN, Config, Entry
from kubedevice.drivers.host.document import Document, Node
from kubedevice.drivers.host.entries import read_entries
from kubedevice.manifests.files import InputFile, read_files
from kubedevice.model import names
from kubedevice.model.problems import InputError, quoted

LARGEST_FILE = 1 << 20  # as for a ConfigMap, in which it travels


def load_config(path: str | Path, domain: str | None = None) -> Config:
    """Raises InputError."""
    file = ConfigFile(read_config_file(path), lenient=False)
    config = Config(file.domain(domain), file.entries())
    file.document.report()
    return config


def read_config_file(path: str | Path) -> InputFile:
    if os.path.isdir(path):
        raise InputError(f"{path}: is a directory, not a config file")
    if os.path.isfile(path) and os.path.getsize(path) > LARGEST_FILE:
        raise InputError(f"{path}: is larger than the limit of {LARGEST_FILE >> 20} MiB")
    return next(read_files([path]))


class ConfigFile:
    """Only what is asked for is checked, since flags may replace the rest. End with `document.report()`."""

    def __init__(self, file: InputFile, lenient: bool) -> None:
        self.document = Document(file, lenient=lenient)
        self.fields = self.document.root.fields(
            "devices", "device", "domain", "plugin-directory", "log-level", "listen"
        )

    def domain(self, override: str | None) -> str:
        domain = override or self.fields["domain"].text() or DEFAULT_DOMAIN
        # It is the driver's name too, which is shorter than a subdomain may be.
        if problem := names.dns_subdomain(domain) or names.driver_name(domain):
            if override:
                raise InputError(f"the domain {quoted(domain)} {problem}")
            self.fields["domain"].fail(f"{quoted(domain)} {problem}")
        return domain

    def entries(self) -> tuple[Entry, ...]:
        listed = self._list()
        if listed.value in (None, []):
            listed.fail("needs at least one entry, such as {name: fuse, groups: [{paths: [{path: /dev/fuse}]}]}")
        return read_entries(listed.items())

    def _list(self) -> Node:
        plural, singular = self.fields["devices"], self.fields["device"]
        if plural.value is not None and singular.value is not None:
            singular.doubt("is skipped, since there is also `devices`")
        return singular if plural.value is None and singular.value is not None else plural
