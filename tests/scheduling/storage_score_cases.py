"""VolumeBinding's scores for the nodes a, b and c. tests/real/test_volumes.py holds a real scheduler to them."""

from tests.support.storage import LOCAL, capacity, claim, csi_driver, pair, storage_class, user, volume

ROOM = capacity("a", "25Gi"), capacity("b", "100Gi"), capacity("c", "30Gi", maximumVolumeSize="10Gi")
VOLUMES = volume("x", "a", "10Gi"), volume("y", "b", "30Gi"), volume("z", "c", "40Gi")
NEW = user("data")

SCORES = {
    "existing volumes": ([storage_class(provisioner=LOCAL), *VOLUMES, claim(), NEW], [0, 67, 75]),
    "capacity": ([storage_class(), csi_driver(), *ROOM, claim(), NEW], [60, 90, 67]),
    "claims of one class add up": (
        [storage_class(), csi_driver(), *ROOM, claim(), claim("logs"), user("data", "logs")],
        [20, 80, 34],
    ),
    "an existing volume comes first, and classes are averaged": (
        [
            *(storage_class(), storage_class("slow", LOCAL), csi_driver(), *ROOM, volume("x", "a", "40Gi")),
            *(volume("y", "abc", "20Gi", of="slow"), claim(), claim("logs", of="slow"), user("data", "logs")),
        ],
        [63, 50, 50],
    ),
    "a driver that reports no capacity": ([storage_class(), claim(), NEW], [0, 0, 0]),
    "a bound claim": ([*pair(size="20Gi"), NEW], [0, 0, 0]),
}
