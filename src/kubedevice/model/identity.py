"""Names and uids that look random, as Kubernetes' do, but repeat from run to run."""

import hashlib

_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def _digest(parts: tuple[object, ...]) -> bytes:
    return hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=16).digest()


def stable_uid(*parts: object) -> str:
    """A well-formed UUID that depends only on `parts`."""
    digits = _digest(parts).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def generated_name(prefix: str, attempt: int) -> str:
    """The name for a `generateName`. If it is taken, ask again with the next `attempt`."""
    suffix = "".join([_NAME_ALPHABET[byte % len(_NAME_ALPHABET)] for byte in _digest((prefix, attempt))[:5]])
    return prefix[:58] + suffix
