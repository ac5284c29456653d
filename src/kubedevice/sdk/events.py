"""A driver's warning events, on its Node and on the pods of its claims."""

import logging

from kubedevice.kube import ApiError, Client, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.sdk.api.grants import Claim

log = logging.getLogger(__name__)


class Events:
    """Records a driver's warning events. A failure is only logged."""

    def __init__(self, client: Client, driver: str, node_name: str) -> None:
        self._client, self._driver, self._node_name = client, driver, node_name

    async def warn_node(self, reason: str, message: str) -> None:
        # The kubelet too gives the name as the uid, and `kubectl describe node` looks for that.
        node = Node(metadata=ObjectMeta(name=self._node_name, uid=self._node_name))
        await record_event(self._client, node, "Warning", reason, message, self._driver)

    async def warn_pod(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        pod = Pod(metadata=ObjectMeta(name=name, namespace=namespace, uid=uid))
        await record_event(self._client, pod, "Warning", reason, message, self._driver)

    async def warn_pods(self, claim: ResourceClaim, reason: str, message: str) -> None:
        for each in claim.status.reserved_for:
            if each.resource == "pods" and not each.api_group:
                await self.warn_pod(claim.namespace, each.name, each.uid, reason, message)

    async def warn_holder(self, holder: Claim, reason: str, message: str) -> None:
        try:
            claim = await self._client.get(ResourceClaim, holder.name, holder.namespace)
        except ApiError as error:
            log.info("cannot tell the pods of the claim %s/%s: %s", holder.namespace, holder.name, error)
            return
        if claim.metadata.uid == holder.uid:
            await self.warn_pods(claim, reason, message)
