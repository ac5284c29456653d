"""An API server for the kinds that devices need: REST and watches over one store.

`server` listens, and `endpoints` takes each HTTP request apart. A write goes to a verb of the `registry`, through
`admission` (field validation, defaults, feature gates, validation) and the `admission_plugins` into `storage`, and the
`garbage_collector` follows it up before anyone hears of it. A read comes back through `views`. What differs between
kinds is in `kinds`.
"""

from kubedevice.apiserver.server import ApiServer

__all__ = ["ApiServer"]
