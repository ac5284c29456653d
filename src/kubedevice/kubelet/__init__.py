"""The node's side: finds drivers, has them prepare its pods' claims, and works out what each container gets."""

from kubedevice.kubelet.containers import ContainerStart, PodStart
from kubedevice.kubelet.kubelet import Kubelet

__all__ = ["ContainerStart", "Kubelet", "PodStart"]
