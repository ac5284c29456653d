"""The DRA node service of Kubernetes 1.30, where the driver also streams its devices for the kubelet to publish."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from kubedevice.model.codec import content_key
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import RELEASES
from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.dra import KUBELET_DEADLINE, DraClient, DraHandler, claims_in
from kubedevice.wire.rpc import Method, Service
from kubedevice.wire.values import ClaimRef, ClaimResult, ResponseDevice, WireError

VERSIONS = ("1.0.0",)
_SERVICE = "v1alpha3.Node"

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_PREPARE = Method.of(_schema, "NodePrepareResources")
_UNPREPARE = Method.of(_schema, "NodeUnprepareResources")
_WATCH = Method.of(_schema, "NodeListAndWatchResources")

Listing = list[v1alpha2.NamedResources]
"""All that a driver has on the node: the content of each slice."""


def named_service(handler: DraHandler, listings: Callable[[], AsyncGenerator[Listing, None]] | None) -> Service:
    """`listings` is called for each stream that is opened. Without it the kubelet publishes nothing."""

    async def prepare(request: Any) -> Any:
        results = await handler.prepare(claims_in(request))
        return _PREPARE.response(
            claims={
                uid: {"error": result.error, "cdi_devices": [one for each in result.devices for one in each.cdi_ids]}
                for uid, result in results.items()
            }
        )

    async def unprepare(request: Any) -> Any:
        results = await handler.unprepare(claims_in(request))
        return _UNPREPARE.response(claims={uid: {"error": result.error} for uid, result in results.items()})

    calls: dict[Method, Callable[[Any], Any]] = {_PREPARE: prepare, _UNPREPARE: unprepare}
    if listings is None:
        return Service(_SERVICE, calls)

    async def watch(_request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(listings()) as stream:
            async for listing in stream:
                yield _WATCH.response(resources=[_encode_model(each) for each in listing])

    return Service(_SERVICE, calls | {_WATCH: watch})


class NamedClient(DraClient):
    """Calls a driver as kubelet 1.30 does. `handles` has what goes along with each claim, by uid."""

    def __init__(
        self, socket: Path, supported_versions: Sequence[str], handles: Mapping[str, Sequence[v1alpha2.ResourceHandle]]
    ) -> None:
        super().__init__(socket, supported_versions, RELEASES[31])  # whose rule for versions is the same
        self._handles = handles

    async def prepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        """The answer names no devices, so each claim has one without a name, with all the CDI IDs."""
        return {
            uid: ClaimResult((ResponseDevice(pool="", device="", cdi_ids=tuple(answer.cdi_devices)),), answer.error)
            for uid, answer in (await self._send(_PREPARE, claims, timeout)).items()
        }

    async def unprepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        answers = await self._send(_UNPREPARE, claims, timeout)
        return {uid: ClaimResult(error=answer.error) for uid, answer in answers.items()}

    async def listings(self) -> AsyncGenerator[Listing, None]:
        """Until the driver ends the stream; close it to hang up. Raises WireError."""
        async with aclosing(self._stream(_SERVICE, _WATCH, _WATCH.request())) as stream:
            async for response in stream:
                yield [_decode_model(each) for each in response.resources]

    async def _send(self, method: Method, claims: Sequence[ClaimRef], timeout: float) -> Any:
        entries = [
            _encode_claim(claim, handle)
            for claim in claims
            for handle in self._handles.get(claim.uid) or [v1alpha2.ResourceHandle()]
        ]
        return (await self._call(_SERVICE, method, method.request(claims=entries), timeout)).claims


def _encode_claim(claim: ClaimRef, handle: v1alpha2.ResourceHandle) -> dict[str, Any]:
    return {
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
        "resource_handle": handle.data,
        "structured_resource_handle": [_encode_handle(handle.structured_data)] if handle.structured_data else [],
    }


def _encode_handle(data: v1alpha2.StructuredData) -> dict[str, Any]:
    return {
        "vendor_class_parameters": _raw(data.vendor_class_parameters),
        "vendor_claim_parameters": _raw(data.vendor_claim_parameters),
        "node_name": data.node_name,
        "results": [
            {
                "vendor_request_parameters": _raw(each.vendor_request_parameters),
                "model": {"named_resources": each.named_resources and {"text": each.named_resources.name}},
            }
            for each in data.results
        ],
    }


def _raw(parameters: object) -> dict[str, bytes]:
    return {} if parameters is None else {"json": content_key(parameters)}


def _encode_model(model: v1alpha2.NamedResources) -> dict[str, Any]:
    instances = [
        {"name": each.name, "attributes": [{"name": one.name, "value": _encode_value(one)} for one in each.attributes]}
        for each in model.instances
    ]
    return {"named_resources": {"instances": instances}}


def _encode_value(attribute: v1alpha2.Attribute) -> dict[str, Any]:
    return {
        "quantity": None if attribute.quantity is None else {"text": str(attribute.quantity)},
        "bool_value": attribute.bool_value,
        "int_value": attribute.int_value,
        "int_slice": attribute.int_slice and {"ints": attribute.int_slice.ints},
        "string_value": attribute.string,
        "string_slice": attribute.string_slice and {"strings": attribute.string_slice.strings},
        "version": attribute.version,
    }


def _decode_model(model: Any) -> v1alpha2.NamedResources:
    instances = model.named_resources.instances
    return v1alpha2.NamedResources(
        tuple(v1alpha2.Instance(each.name, tuple(map(_decode_attribute, each.attributes))) for each in instances)
    )


def _decode_attribute(attribute: Any) -> v1alpha2.Attribute:
    given = {field.name: value for field, value in attribute.value.ListFields()}
    try:
        quantity = Quantity.parse(given["quantity"].text) if "quantity" in given else None
    except ValueError as error:
        raise WireError(f"{_WATCH.name}: the attribute {attribute.name}: {error}", "INTERNAL") from None
    return v1alpha2.Attribute(
        attribute.name,
        quantity,
        given.get("bool_value"),
        given.get("int_value"),
        v1alpha2.IntSlice(tuple(given["int_slice"].ints)) if "int_slice" in given else None,
        given.get("string_value"),
        v1alpha2.StringSlice(tuple(given["string_slice"].strings)) if "string_slice" in given else None,
        given.get("version"),
    )
