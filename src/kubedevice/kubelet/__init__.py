"""The node's side: finds drivers, has them prepare its pods' claims, and works out what each container gets."""

from kubedevice.kubelet.kubelet import Kubelet
from kubedevice.kubelet.runtime import ContainerStart, PodStart

__all__ = ["ContainerStart", "Kubelet", "PodStart"]
