"""The source of a driver that keeps a directory for each prepared device, and a pod that claims one."""

from tests.support.manifests import pod, template, wish

DICE = "dice.example.com"

DIARY = """
    from pathlib import Path
    from kubedevice import Device, Driver, Edits

    class Dice(Driver):
        name = "dice.example.com"

        def discover(self):
            return [Device(f"die-{i}") for i in range(2)]

        def prepare(self, grant):
            Path(grant.device.name).mkdir()
            return Edits(env={"DIE": grant.device.name, "API": "dra" if grant.claim else "plugin"})

        def unprepare(self, grant):
            Path(grant.device.name).rmdir()
"""
CLAIMING = [template("t", wish(of=DICE)), pod("new", templates=["t"])]
