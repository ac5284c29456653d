"""An API server for the kinds that devices need: REST and watches over one store."""

from kubedevice.apiserver.server import ApiServer
from kubedevice.model.configuration import DEFAULT, Configuration, configure

__all__ = ["DEFAULT", "ApiServer", "Configuration", "configure"]
