"""tests/real/test_protobuf.py holds the layouts against the real API server."""

import random

import pytest
from msgspec import inspect

from kubedevice.apiserver.protobuf import decode_body
from kubedevice.apiserver.protobuf.layout import json_fields, kind_layout, layouts_of
from kubedevice.model.kinds import KINDS, POOL_STATUS_REQUESTS, WORKLOAD_KINDS

V1 = "resource.k8s.io/v1"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    data = b"".join(each.encode() if isinstance(each, str) else each for each in parts)
    return varint(number << 3 | 2) + varint(len(data)) + data


def body(api_version, kind, *fields):
    return b"k8s\0" + field(1, field(1, api_version), field(2, kind)) + field(2, *fields) + field(3) + field(4)


def attribute(number, name, value):
    return field(number, field(1, name), field(2, value))


def class_with(parameters):
    return body(V1, "DeviceClass", field(2, field(2, field(1, field(1, field(2, field(1, parameters)))))))


SLICE = body(
    V1,
    "ResourceSlice",
    field(1, field(1, "s"), field(2, ""), field(7, 0), field(8), field(11, field(1, "a"), field(2, ""))),
    field(
        2,
        field(2, field(1, "p"), field(2, 0)),
        field(
            6,
            attribute(2, "zero", field(2, 0)),
            attribute(2, "less", field(2, -1)),
            attribute(3, "memory", field(1, field(1, "8Gi"))),
            field(8, field(4, field(1, 86_400), field(2, 0))),
        ),
    ),
)
DEVICE = {
    "attributes": {"zero": {"int": 0}, "less": {"int": -1}},
    "capacity": {"memory": {"value": "8Gi"}},
    "taints": [{"timeAdded": "1970-01-02T00:00:00Z"}],
}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (
            SLICE,
            {
                "metadata": {"name": "s", "labels": {"a": ""}},
                "spec": {"pool": {"name": "p", "generation": 0}, "devices": [DEVICE]},
            },
        ),
        (
            body("resource.k8s.io/v1beta1", "ResourceSlice", field(2, field(3, ""), field(5, 0), field(6, field(2)))),
            {"spec": {"devices": [{"basic": {}}]}},
        ),
        (class_with('{"a": 0}'), {"spec": {"config": [{"opaque": {"parameters": {"a": 0}}}]}}),
        (
            body(V1, "DeleteOptions", field(1, 0), field(2, field(1, "u"))),
            {"gracePeriodSeconds": 0, "preconditions": {"uid": "u"}},
        ),
        (body("policy/v1", "Eviction", field(2, field(5, "All"))), {"deleteOptions": {"dryRun": ["All"]}}),
        (body("v1", "Binding", field(2, field(3, "n"))), {"target": {"name": "n"}}),
        (body("autoscaling/v1", "Scale", field(2, field(1, 3))), {"spec": {"replicas": 3}}),
        (body("v1", "Namespace", field(90, 0), field(91, ""), field(92, field(1, ""), field(2, 0))), {}),
    ],
    ids=range(8),
)
def test_decoding(data, expected):
    decoded = decode_body(data)
    assert decoded.pop("apiVersion").encode() in data
    assert decoded.pop("kind").encode() in data
    assert decoded == expected


REFUSED = {
    "does not start": b"{}",
    "Envelope is damaged": SLICE[:30],
    "Pod is damaged": body("v1", "Pod", b"\x0a\x05a"),
    "no kind 'Endpoints'": body("v1", "Endpoints"),
    "no kind 'Container'": body("v1", "Container"),
    "content encoding 'gzip'": body("v1", "Pod") + field(3, "gzip"),
    r"Pod.spec.volumes\[0\] has the unknown protobuf field 8": body(
        "v1", "Pod", field(2, field(1, field(2, field(8, field(1, "portal")))))
    ),
    "Pod has the unknown protobuf field 1": body("v1", "Pod", field(1, 5)),
    "Pod.metadata.name is not a valid string": body("v1", "Pod", field(1, field(1, b"\xff"))),
    "creationTimestamp is not a valid time": body("v1", "Pod", field(1, field(8, field(1, 2**62)))),
    "parameters is not a valid json": class_with("{"),
    "nested more than 100": class_with("[" * 101 + "]" * 101),
    "parameters is nested": class_with("[" * 100_000),
    "more than 200000 values": body("v1", "Pod", field(90, 0) * 200_001),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal(cause):
    with pytest.raises(ValueError, match=cause):
        decode_body(REFUSED[cause])


def test_damage_gives_a_value_error_and_nothing_else():
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        data = bytearray(SLICE)
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            decode_body(bytes(data))
        except ValueError:
            refused += 1
    assert 500 < refused < 1000


def modelled(shape, path=""):
    if isinstance(shape, inspect.StructType):
        for each in shape.fields:
            yield f"{path}.{each.encode_name}"
            yield from modelled(each.type, f"{path}.{each.encode_name}")
    for inner in (*getattr(shape, "types", ()), getattr(shape, "item_type", None), getattr(shape, "value_type", None)):
        if inner:
            yield from modelled(inner, path)


def laid_out(layouts, name, path=""):
    for each in json_fields(layouts, layouts[name]) if name in layouts else ():
        yield f"{path}.{each.name}"
        yield from laid_out(layouts, each.type, f"{path}.{each.name}")


@pytest.mark.parametrize(
    "kind", [*KINDS, *WORKLOAD_KINDS, POOL_STATUS_REQUESTS], ids=lambda kind: f"{kind.api_version()}/{kind.name}"
)
def test_the_layouts_have_what_the_model_has(kind):
    assert all(kind_layout(kind.api_version(version), kind.name) for version in kind.all_versions)
    if kind.group == "resource.k8s.io":
        versions = (layouts_of(kind.api_version(version)) for version in kind.all_versions)
        known = {path for layouts in versions for path in laid_out(layouts, kind.name)}
        assert set(modelled(inspect.type_info(kind.type))) <= known
