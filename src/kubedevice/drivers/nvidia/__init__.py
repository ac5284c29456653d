"""NVIDIA GPUs and MIG devices, under the names that NVIDIA's own drivers give them.

`nvml` alone calls NVML, and returns the plain values of `devices`. `node` keeps the GPUs as last seen. `watch` waits
for XIDs, and `xids` says what they mean for health. To prepare a claim, `driver` checks its `config`, and `edits`
finds the device in the CDI specs that NVIDIA's tools have written on the node.
"""

from kubedevice.drivers.nvidia.driver import NvidiaGpus

__all__ = ["NvidiaGpus"]
