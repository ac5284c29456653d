"""The embedded kubelet: it finds drivers, has them prepare its pods' devices, and works out what each container gets.

`kubelet` watches the node's pods and gives each a `worker`. `plugins` registers whatever appears among the `sockets`.
A worker takes its pod's claims through `dra` and its extended resources through `devices`, has the simulated `runtime`
start the containers, and writes the pod's `status`. The runtime's plugins are called through `nri`. No command is run.
"""

from kubedevice.kubelet.kubelet import Kubelet
from kubedevice.kubelet.runtime import ContainerStart, PodStart

__all__ = ["ContainerStart", "Kubelet", "PodStart"]
