"""The rules, one module for each topic. `RULES` collects them in the order of the report."""

from kubedevice.conformance.rule import Rule
from kubedevice.conformance.rules import (
    controller,
    device_plugin,
    health,
    metadata,
    nri,
    preparing,
    registration,
    restarts,
    specs,
)

RULES = {
    each.name: each
    for module in (registration, preparing, specs, metadata, restarts, health, nri, controller, device_plugin)
    for each in vars(module).values()
    if isinstance(each, Rule)
}
