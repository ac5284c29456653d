"""What the kubelet tells the API server about one pod."""

import logging
from collections.abc import Awaitable
from http import HTTPStatus

from kubedevice.kube import ApiError, Client, Conflict, NotFound, record_event
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json

log = logging.getLogger(__name__)


class PodReporter:
    """A write returns whether there is no need to repeat it, which is also so if the pod is gone or replaced."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def warn(self, pod: Pod, reason: str, message: str) -> None:
        log.info("the pod %s cannot start: %s", pod.full_name, message)
        await record_event(self._client, pod, "Warning", reason, message, "kubelet")

    async def set_status(self, pod: Pod, status: Json) -> bool:
        return pod.finished or await self._write(pod, self._patch(pod, status))

    async def delete(self, pod: Pod) -> bool:
        return await self._write(pod, self._client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid, 0))

    async def _patch(self, pod: Pod, status: Json) -> None:
        try:
            patch = {"metadata": {"uid": pod.metadata.uid}, "status": status}
            await self._client.patch(Pod, pod.name, patch, pod.namespace, status=True)
        except ApiError as error:
            containers = status.get("containerStatuses") or []
            plain = [{k: v for k, v in each.items() if k != "allocatedResourcesStatus"} for each in containers]
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY or plain == containers:
                raise
            # What a driver calls its devices must not keep the pod from running.
            await self._patch(pod, status | {"containerStatuses": plain})

    async def _write(self, pod: Pod, call: Awaitable[object]) -> bool:
        try:
            await call
        except (NotFound, Conflict):
            pass
        except ApiError as error:
            log.warning("cannot update the pod %s: %s", pod.full_name, error)
            return False
        return True
