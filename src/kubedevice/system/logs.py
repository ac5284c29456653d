"""Logging for a process that runs as a service."""

import logging


def log_to_stderr(level: str) -> None:
    """Ours and the driver's records at `level`. The HTTP client's line for each request is for debugging only."""
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    if logging.root.level > logging.DEBUG:
        logging.getLogger("httpx2").setLevel(max(logging.WARNING, logging.root.level))
