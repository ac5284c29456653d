"""generic-device-plugin's way of being configured: a flag beats the environment, which beats the file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kubedevice.drivers.host.config import Config, Entry, TopLevel, read_entries
from kubedevice.drivers.host.document import Document
from kubedevice.drivers.host.driver import HostDevices
from kubedevice.manifests.files import InputFile, decode_file, read_config_file
from kubedevice.model.problems import InputError, quoted

CONFIG_DIRECTORIES = (Path("/etc/generic-device-plugin"), Path())
_CONFIG_NAMES = ("config.json", "config.yaml", "config.yml")
_LOG_LEVELS = ("all", "debug", "info", "warn", "warning", "error", "none")


class PluginOptions(Struct, frozen=True):
    """The driver and settings that generic-device-plugin's flags, variables and file amount to.

    The last three are as the environment or the file set them. The caller's own flags beat them.
    """

    driver: HostDevices
    plugin_directory: str | None
    log_level: str | None
    listen: str | None


def from_plugin_flags(
    *,
    config: Path | None = None,
    domain: str | None = None,
    devices: Sequence[str] = (),
    environ: Mapping[str, str],
    config_text: str | None = None,
) -> PluginOptions:
    """Configures the driver as generic-device-plugin would be. Raises InputError.

    With `config_text`, even an empty one, no file of this machine is read, and `config` only names it in messages.
    """
    source = _config_source(config, config_text)
    if source is None and not devices:
        raise InputError(f"no devices: pass --device or --config, or write {CONFIG_DIRECTORIES[0]}/config.yaml")
    file = TopLevel(source or InputFile("", ""), lenient=True)
    checked = Config(file.domain(domain or environ.get("DOMAIN")), _from_flags(devices) if devices else file.entries())
    directory, level, listen = (
        environ.get(key.upper().replace("-", "_")) or file.fields[key].text() or None
        for key in ("plugin-directory", "log-level", "listen")
    )
    if level and level not in _LOG_LEVELS:
        problem = f"{quoted(level)} must be one of {', '.join(_LOG_LEVELS)}"
        if environ.get("LOG_LEVEL"):
            raise InputError(f"LOG_LEVEL: {problem}")
        file.fields["log-level"].fail(problem)
    file.document.report()
    return PluginOptions(HostDevices(checked), directory, level, listen)


def _config_source(path: Path | None, text: str | None) -> InputFile | None:
    if text is not None:
        return _as_file(str(path or "config.yaml"), text) if text else None
    defaults = (directory / name for directory in CONFIG_DIRECTORIES for name in _CONFIG_NAMES)
    path = path or next(filter(os.path.isfile, defaults), None)
    return read_config_file(path) if path else None


def _from_flags(devices: Sequence[str]) -> tuple[Entry, ...]:
    documents = [
        Document(_as_file(f"--device #{number}", text), lenient=True, is_flag=True)
        for number, text in enumerate(devices, 1)
    ]
    entries = read_entries(each.root for each in documents)
    for each in documents:
        each.report()
    return entries


def _as_file(name: str, text: str) -> InputFile:
    return decode_file(name, text.encode(errors="surrogateescape"))
