"""Whether other processes are at work on the same thing."""

import fcntl
import os
from pathlib import Path


class Attendance:
    """Each holds a shared lock on one file, which the kernel lets go of when its process dies.

    The file has no content and so needs no room on the disk. Its length counts arrivals. Methods raise OSError.
    """

    def __init__(self, path: Path) -> None:
        self._directory = path.parent
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def close(self) -> None:
        os.close(self._file)

    def announce(self) -> None:
        os.ftruncate(self._file, self.arrivals() + 1)

    def arrivals(self) -> int:
        return os.fstat(self._file).st_size

    def is_alone(self) -> bool:
        """False when in doubt."""
        # A failed try for the exclusive lock drops the shared one for a moment, in which nobody else may ask.
        asking = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(asking, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            finally:
                fcntl.flock(self._file, fcntl.LOCK_SH)
        except BlockingIOError:
            return False
        finally:
            os.close(asking)
        return True
