"""For `run`: whether each container's image would be pulled, with the pods taking their turns on each node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from kubedevice.cluster.kubelet_config import KubeletConfig
from kubedevice.credentials import pods
from kubedevice.credentials.config import ProviderConfig, read_config
from kubedevice.credentials.images import parse_image
from kubedevice.credentials.plugin import Provider
from kubedevice.credentials.pulling import Decision, ImagePolicy
from kubedevice.credentials.records import Records
from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.manifests.loader import Manifests
from kubedevice.manifests.sources import as_written
from kubedevice.model.codec import check_json
from kubedevice.model.core import LocalReference, Node, Pod
from kubedevice.model.meta import Json, NamespacedName, PartialStruct
from kubedevice.model.problems import InputError
from kubedevice.model.releases import PROVIDER_TOKENS, VERIFICATION

Pulls = dict[NamespacedName, dict[str, Decision]]
"""By pod and container."""
T = TypeVar("T")


class _Metadata(PartialStruct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    annotations: dict[str, str] | None = None


class _ServiceAccount(PartialStruct, frozen=True):
    """The fields of a ServiceAccount that bear on pulls."""

    metadata: _Metadata = _Metadata()
    image_pull_secrets: tuple[LocalReference, ...] | None = None


class _NodeImage(PartialStruct, frozen=True):
    names: tuple[str, ...] | None = None


class _NodeImages(PartialStruct, frozen=True):
    images: tuple[_NodeImage, ...] | None = None


class Puller:
    """Decides each container's image pull as a kubelet would. Making one raises InputError for bad input."""

    def __init__(
        self,
        config: KubeletConfig,
        providers: tuple[Path, Path] | None,
        manifests: Manifests,
        namespace: str,
        warn: Callable[[str], None],
    ) -> None:
        """`providers` are their config and the directory of their executables."""
        self._config, self._warn = config, warn
        self._said: set[str] = set()
        self._providers: Sequence[ProviderConfig] = ()
        if providers:
            reading = read_config(*providers, config.release, config.is_on(PROVIDER_TOKENS))
            reading.require_valid()
            self._providers, self._bin_dir = reading.providers, providers[1]
            self._say(map(str, reading.warnings))
        self._accounts: dict[NamespacedName, _ServiceAccount] = {}
        self._secrets: dict[NamespacedName, pods.PullSecret] = {}
        for raw, origin in manifests.credentials:
            self._add(raw, origin, namespace)
        nodes = as_written(each for each in manifests.items if isinstance(each.object, Node))
        self._preloaded = {
            node.object.name: list(_images(_typed(_NodeImages, raw.get("status") or {}, node.origin.at("status"))))
            for node, raw in nodes
        }

    def _add(self, raw: Json, origin: Origin, namespace: str) -> None:
        if raw["kind"] == "ServiceAccount":
            account = _typed(_ServiceAccount, raw, origin)
            self._accounts[account.metadata.namespace or namespace, account.metadata.name] = account
            return
        # An annotation may repeat the secret's data, and a complaint about one would quote it.
        given = raw.get("metadata")
        names = {key: given[key] for key in ("name", "namespace", "uid") if key in given} if type(given) is dict else {}
        metadata = _typed(_Metadata, names, origin.at("metadata"))
        try:
            secret = pods.PullSecret.from_object(raw | {"metadata": names, "type": str(raw.get("type", ""))})
        except InputError as error:
            raise InputError(describe([Finding(origin, str(error))])[0]) from None
        self._secrets[metadata.namespace or namespace, metadata.name] = secret

    async def decide(self, placed: Iterable[tuple[Pod, str]]) -> Pulls:
        """Each pod comes with its node's name."""
        nodes: dict[str, ImagePolicy] = {}
        pulls: Pulls = {}
        with TemporaryDirectory(prefix="kubedevice-") as directory:
            for pod, node_name in placed:
                if node_name not in nodes:
                    nodes[node_name] = self._node(node_name, Path(directory, str(len(nodes))))
                pulls[pod.key] = await self._decide_pod(pod, nodes[node_name])
        return pulls

    def _node(self, name: str, directory: Path) -> ImagePolicy:
        return ImagePolicy(
            [Provider(each, self._bin_dir) for each in self._providers],
            Records(directory) if self._config.is_on(VERIFICATION) else None,
            self._config.verification,
            self._preloaded.get(name, ()),
        )

    async def _decide_pod(self, pod: Pod, node: ImagePolicy) -> dict[str, Decision]:
        asker, decisions = self._asker(pod), {}
        for container in (*pod.spec.init_containers, *pod.spec.containers):
            decision = decisions[container.name] = await node.decide(
                asker, container.image, container.image_pull_policy
            )
            self._say(decision.warnings)
            if decision.error and container in pod.spec.init_containers:
                break
        return decisions

    def _asker(self, pod: Pod) -> pods.Pod:
        """As after admission, which gives a pod that names no secrets those of its account."""
        namespace, name = pod.namespace, pod.spec.service_account_name or pod.spec.service_account or "default"
        account = self._accounts.get((namespace, name), _ServiceAccount())
        if name != "default" and (namespace, name) not in self._accounts:
            self._say([f"the service account {namespace}/{name} is not in the input, and is taken to be empty"])
        keys = [(namespace, each.name) for each in pod.spec.image_pull_secrets or account.image_pull_secrets or ()]
        missing = ("/".join(key) for key in keys if key[1] and key not in self._secrets)
        self._say(f"the image pull secret {each} is not in the input, and is left out" for each in missing)
        return pods.Pod(
            namespace,
            pod.name,
            pod.metadata.uid,
            pods.ServiceAccount(name, account.metadata.uid, account.metadata.annotations or {}),
            tuple(self._secrets[key] for key in keys if key in self._secrets),
        )

    def _say(self, warnings: Iterable[str]) -> None:
        for each in warnings:
            if each not in self._said:
                self._said.add(each)
                self._warn(each)


def _typed(target: type[T], raw: Any, origin: Origin) -> T:
    value, problems = check_json(target, raw)
    if value is None:
        raise InputError(describe([Finding(origin.at(*problems[0].path), str(problems[0]))])[0])
    return value


def _images(status: _NodeImages) -> Iterator[str]:
    for name in (name for image in status.images or () for name in image.names or ()):
        try:
            parse_image(name)
        except InputError:  # runtimes list `<none>:<none>`
            continue
        yield name
