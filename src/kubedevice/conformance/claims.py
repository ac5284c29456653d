"""The control plane's part: claims and their pods in the API server."""

import itertools
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from kubedevice.apiserver import ApiServer
from kubedevice.conformance.transcript import Transcript
from kubedevice.kube import Client, NotFound
from kubedevice.model.claims import Allocation, ClaimSpec, ClaimStatus, Consumer, DeviceResult, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Container, Pod, PodClaim, PodSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.system.clock import timestamp
from kubedevice.wire.values import ClaimRef

NAMESPACE = "default"


@dataclass(frozen=True, eq=False)
class Claim:
    ref: ClaimRef
    spec: ClaimSpec
    allocation: Allocation | None

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        return self.allocation.devices.results if self.allocation else ()

    def __str__(self) -> str:
        return self.ref.name


class Claims:
    def __init__(self, server: ApiServer, client: Client, node_name: str, transcript: Transcript) -> None:
        self._server, self._client, self._node_name, self._transcript = server, client, node_name, transcript
        self._numbers = itertools.count(1)
        self.live: list[Claim] = []
        """All that may need an unprepare, oldest first."""

    def held(self) -> list[Allocation]:
        return [each.allocation for each in self.live if each.allocation]

    def unknown(self, name: str = "") -> Claim:
        """One that the API server does not have."""
        ref = ClaimRef(namespace=NAMESPACE, name=name or f"claim-{next(self._numbers)}", uid=str(uuid.uuid4()))
        self.live.append(claim := Claim(ref, ClaimSpec(), None))
        return claim

    def create(self, spec: ClaimSpec, allocation: Allocation | None, origin: str = "") -> Claim:
        """If allocated, it is reserved for a pod of the same name."""
        name, uid, pod_uid = f"claim-{next(self._numbers)}", str(uuid.uuid4()), str(uuid.uuid4())
        status = ClaimStatus()
        if allocation:
            status = ClaimStatus(allocation, (Consumer(resource="pods", name=name, uid=pod_uid),))
            pod = PodSpec(
                containers=(Container(name="main", image="none"),),
                resource_claims=(PodClaim(name, resource_claim_name=name),),
                node_name=self._node_name,
            )
            self._server.restore(encode(Pod(_metadata(name, pod_uid), pod)))
        self._server.restore(encode(ResourceClaim(_metadata(name, uid), spec, status)))
        self.live.append(claim := Claim(ClaimRef(namespace=NAMESPACE, name=name, uid=uid), spec, allocation))
        given = ", ".join(f"{each.request}: {each.driver}/{each.pool}/{each.device}" for each in claim.results)
        self._transcript.note(f"created {name}{origin and f' from {origin}'} ({given or 'not allocated'})")
        return claim

    async def delete(self, claim: Claim) -> None:
        with suppress(NotFound):
            await self._client.delete(ResourceClaim, claim.ref.name, NAMESPACE)
            await self._client.delete(Pod, claim.ref.name, NAMESPACE, grace_seconds=0)

    async def are_bound(self, claims: Sequence[Claim]) -> bool:
        """Whether the scheduler would let their pods go."""
        for claim in claims:
            wanted = {(each.device, kind) for each in claim.results for kind in each.binding_conditions}
            if wanted:
                status = (await self._client.get(ResourceClaim, claim.ref.name, NAMESPACE)).status
                met = {
                    (each.device, it.type) for each in status.devices for it in each.conditions if it.status == "True"
                }
                if wanted - met:
                    return False
        return True


def _metadata(name: str, uid: str) -> ObjectMeta:
    return ObjectMeta(name=name, namespace=NAMESPACE, uid=uid, creation_timestamp=timestamp())
