"""The drivers that come with kubedevice, and loading anyone else's."""
