"""Which claims this node holds, kept across crashes and reboots."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kubedevice.driver import records
from kubedevice.driver.errors import DriverError
from kubedevice.driver.holdings import DeviceKey, Holding, exclusive_keys, safe_token
from kubedevice.system.files import remove, write_atomically

log = logging.getLogger(__name__)


class Checkpoint:
    """A file per claim, so that a write costs the same however many are held, and damage affects only one.

    The files are the truth. Memory has only an index of who holds which device.
    """

    def __init__(self, directory: Path) -> None:
        """Raises OSError."""
        self._directory = directory
        self._holders: dict[DeviceKey, str] = {}
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in directory.glob("*.json"):
            try:
                if holding := _read(path):
                    self._index(holding)
            except DriverError as error:
                log.warning("%s", error)

    def get(self, uid: str) -> Holding | None:
        return _read(self._path(uid))

    def holdings(self) -> Iterator[Holding]:
        """Reads every file."""
        for path in self._directory.glob("*.json"):
            with suppress(DriverError):
                if holding := _read(path):
                    yield holding

    def rival(self, uid: str, devices: Iterable[DeviceKey]) -> tuple[DeviceKey, Holding] | None:
        """One of the devices that another claim has to itself, and that claim."""
        for key in sorted(devices):
            holder = self._holders.get(key, uid)
            if holder != uid and (holding := self.get(holder)) and key in exclusive_keys(holding.grants):
                return key, holding
        return None

    async def put(self, holding: Holding) -> None:
        await asyncio.to_thread(write_atomically, self._path(holding.claim.uid), records.encode(holding), durable=True)
        self._index(holding)

    def remove(self, uid: str) -> None:
        remove(self._path(uid))

    def _index(self, holding: Holding) -> None:
        self._holders.update(dict.fromkeys(exclusive_keys(holding.grants), holding.claim.uid))

    def _path(self, uid: str) -> Path:
        return self._directory / f"{safe_token(uid)}.json"


def _read(path: Path) -> Holding | None:
    try:
        return records.decode(path.read_bytes())
    except FileNotFoundError:
        return None
    except DriverError as error:
        raise DriverError(f"cannot use the checkpoint {path}: {error}") from None
    except ValueError as error:
        aside = path.replace(path.with_suffix(".corrupt"))
        log.warning("a checkpoint is damaged (%s), and has been set aside as %s", error, aside)
        return None
