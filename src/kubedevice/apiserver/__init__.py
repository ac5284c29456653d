"""An API server for the kinds that devices need: REST and watches over one store."""

from kubedevice.apiserver.server import ApiServer

__all__ = ["ApiServer"]
