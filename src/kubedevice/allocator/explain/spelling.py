"""Finds the attribute or capacity that a mistyped name was meant to be."""

import re
from collections.abc import Iterable, Iterator

from kubedevice import cel
from kubedevice.allocator.explain.selectors import Seen, path_of, read_of, single_reads
from kubedevice.cel import legacy
from kubedevice.model.phrases import nearest, some
from kubedevice.model.problems import did_you_mean, quoted


def _published(devices: Seen, like: cel.Read) -> set[cel.Read]:
    """As a selector with that read would spell them."""
    if like.domain in legacy.DOMAINS:
        keys = {key for _, device in devices for key in legacy.entries_in(device)}
        return {read_of(legacy.section_of(domain), name, domain) for domain, name in keys}
    names = {("attributes", name, driver) for driver, device in devices for name in device.attributes}
    names |= {("capacity", name, driver) for driver, device in devices for name in device.capacity}
    return {read_of(*each) for each in names}


def _meant(read: cel.Read, published: Iterable[cel.Read]) -> cel.Read | None:
    """The same name in another domain or section, or else a similar name."""
    known = sorted(published, key=lambda each: (each.field != read.field, each.domain != read.domain, each))
    name = nearest(read.identifier or "", (each.identifier or "" for each in known))
    return next((each for each in known if each.identifier == name), None)


def correction(read: cel.Read, devices: Seen) -> cel.Read | None:
    """None if some device has it, or none has anything like it."""
    published = _published(devices, read)
    return None if not read.identifier or read in published else _meant(read, published)


def misspelt(expression: str, devices: Seen) -> Iterator[tuple[cel.Read, cel.Read]]:
    for read in single_reads(expression):
        if meant := correction(read, devices):
            yield read, meant


def respelt(expression: str, read: cel.Read, meant: cel.Read) -> str:
    for old, new in zip(read, meant, strict=True):
        if old and new and old != new:
            pattern = rf"(?<=[.?\"']){re.escape(old.removeprefix('.'))}(?![\w-])"
            expression = re.sub(pattern, new.removeprefix("."), expression)
    return expression


def describe_absence(expression: str, devices: Seen) -> str:
    """Names what the selector reads and no device has, or nothing."""
    reads = [read for read in single_reads(expression) if read.identifier]
    published = _published(devices, reads[0]) if reads else set()
    absent = [read for read in reads if read not in published]
    return " Also, ".join(describe_absent(read, devices) for read in absent[:3])


def describe_absent(read: cel.Read, devices: Seen) -> str:
    published, is_named = _published(devices, read), read.domain in legacy.DOMAINS
    noun = "attribute" if read.field == "attributes" else "capacity"
    text = f"no device has {path_of(read) if is_named else f'the {noun} {read.domain}/{read.identifier}'}"
    if meant := _meant(read, published):
        if meant.field != read.field or is_named:
            return f"{text}; did you mean {path_of(meant)}?"
        name = meant.identifier if meant.domain == read.domain else f"{meant.domain}/{meant.identifier}"
        return f"{text}; did you mean {quoted(name)}?"
    domains = {each.domain or "" for each in published}
    if not is_named and read.domain not in domains and (hint := did_you_mean(read.domain or "", sorted(domains))):
        return text + hint
    others = sorted(f"{each.identifier}" for each in published if each[:2] == read[:2])
    return f"{text}; they have {some(others, 8)}" if others else text
