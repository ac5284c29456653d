"""Tells names that are one typing mistake apart."""


def slips(name: str) -> list[str]:
    """The name, and the name without each of its letters. Two names that are one slip apart share one of these."""
    name = name[:253].lower()
    return [name, *(name[:index] + name[index + 1 :] for index in range(len(name)))]
