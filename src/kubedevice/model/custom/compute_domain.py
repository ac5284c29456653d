"""NVIDIA's ComputeDomain, for which its controller makes the claim template of an IMEX channel."""

from collections.abc import Iterator

from kubedevice.model import names
from kubedevice.model.claims import (
    ClaimConfig,
    ClaimSpec,
    DeviceClaim,
    ExactRequest,
    Request,
    ResourceClaimTemplate,
    TemplateSpec,
)
from kubedevice.model.codec import with_defaults
from kubedevice.model.core import LocalReference
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import Problem
from kubedevice.model.slices import Opaque
from kubedevice.model.validation import rules

_DRIVER = "compute-domain.nvidia.com"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


class Channel(CustomStruct, frozen=True):
    resource_claim_template: LocalReference = LocalReference()
    allocation_mode: str = "Single"


class ComputeDomainSpec(CustomStruct, frozen=True):
    num_nodes: int = 0
    channel: Channel = Channel()


class ComputeDomain(CustomObject, frozen=True):
    """A resource.nvidia.com ComputeDomain."""

    spec: ComputeDomainSpec = ComputeDomainSpec()

    def problems(self) -> Iterator[Problem]:
        path, channel = ("spec", "channel"), self.spec.channel
        yield from rules.at_least(("spec", "numNodes"), self.spec.num_nodes, 0)
        yield from rules.optional_choice((*path, "allocationMode"), channel.allocation_mode, ("All", "Single"))
        name = channel.resource_claim_template.name
        yield from rules.name((*path, "resourceClaimTemplate", "name"), name, names.dns_subdomain)

    def made_objects(self) -> Iterator[Object]:
        """The claim asks for one device in either mode. `All` only changes what the driver injects."""
        if self.metadata.deletion_timestamp:
            return
        parameters = {
            "apiVersion": "resource.nvidia.com/v1beta1",
            "kind": "ComputeDomainChannelConfig",
            "domainID": self.metadata.uid or names.stable_uid("ComputeDomain", *self.key),
            "allocationMode": self.spec.channel.allocation_mode,
        }
        devices = DeviceClaim(
            requests=(Request("channel", ExactRequest(_CHANNEL_CLASS)),),
            config=(ClaimConfig(("channel",), Opaque(_DRIVER, parameters)),),
        )
        metadata = ObjectMeta(self.spec.channel.resource_claim_template.name, namespace=self.namespace)
        yield with_defaults(ResourceClaimTemplate(metadata, TemplateSpec(spec=ClaimSpec(devices))))
