"""NVIDIA GPUs and MIG devices, under the names that NVIDIA's own drivers give them."""

from kubedevice.drivers.nvidia.driver import NvidiaGpus

__all__ = ["NvidiaGpus"]
