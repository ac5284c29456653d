"""A driver for these tests, with every field that only releases after 1.34 keep."""

from kubedevice import Capacity, Counters, Device, Driver, NodeResource


class Slots(Driver):
    name = "slots.example.com"
    partition_type_attribute = "kind"
    skip_node_operations = True

    def discover(self):
        for name, group in (("a", "x"), ("b", "y"), ("c", "x")):
            card = Counters("card", total={"slots": 8}, used={"slots": 1}, compatibility_groups=[group])
            costs = {"cpu": NodeResource(1, per_pod="100m")}
            yield Device(name, attributes={"kind": "slot"}, counters=[card], node_resources=costs)
        yield Device("d", capacity={"c": Capacity(10, default=2, min="500m", step="1500m")}, shared=True)
