"""CheckCode: the SHA-256 of a report's inner object, as Go encodes it. It finds accidents, not forgeries."""

from collections.abc import Callable

import msgspec

from kubedevice.faults.gojson import Fields, ReportError, decode, digest, expect, marshal


class CheckCodeError(ReportError):
    """The report is well formed, but not what its writer wrote."""


def device_check_code(device_info: object) -> str:
    fields = Fields(device_info, "DeviceInfo")
    listed = None
    if fields.raw("DeviceList") is not None:
        listed = {key: expect(each, str, key) for key, each in sorted(fields.get("DeviceList", dict).items())}
    return digest(marshal({"DeviceList": listed, "UpdateTime": fields.get("UpdateTime", int)}))


def node_check_code(node_info: object) -> str:
    fields = Fields(node_info, "NodeInfo")
    parts = [
        None
        if each is None
        else {
            "DeviceType": (part := Fields(each, "an item of FaultDevList")).get("DeviceType", str),
            "DeviceId": part.get("DeviceId", int),
            "FaultCode": None if part.raw("FaultCode") is None else part.texts("FaultCode"),
            "FaultLevel": part.get("FaultLevel", str),
        }
        for each in fields.get("FaultDevList", list)
    ]
    listed = None if fields.raw("FaultDevList") is None else parts
    return digest(marshal({"FaultDevList": listed, "NodeStatus": fields.get("NodeStatus", str)}))


def verify(text: str, inner: str, check_code: Callable[[object], str]) -> None:
    """Raises ReportError. A digest of the inner object's very text passes too, for a writer that has more fields."""
    outer = Fields(decode(text, inner), inner)
    claimed, computed = outer.get("CheckCode", str), check_code(outer.raw(inner))
    if claimed != computed:
        as_written = Fields(decode(text, inner, dict[str, msgspec.Raw]), inner).raw(inner)
        if as_written is None or claimed != digest(bytes(as_written)):
            raise CheckCodeError(
                f"its CheckCode does not match: it is {claimed[:12] or 'missing'}, and the content's is {computed[:12]}"
            )
