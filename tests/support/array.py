"""A user's file with a controller and a driver. They keep a diary, and can be told to go wrong."""

ARRAY = "array.example.com"

CONTROLLER = """
import os, time
from pathlib import Path
from kubedevice import Controller, Device, Driver, Edits, Nodes, Pool

def note(text):
    with open("diary", "a") as diary:
        print(text, file=diary)

def first_time():
    return not os.path.exists("seen") and not Path("seen").touch()

class Array(Controller):
    name = "array.example.com"

    def __init__(self, disks: int = 2):
        self.disks = disks

    def discover(self):
        conditions = dict(binding_conditions=["Attached"], binding_failure_conditions=["Failed"])
        return [Pool("shelf", [Device(f"disk-{{i}}", **conditions) for i in range(self.disks)], nodes={nodes})]

    def bind(self, grant, node):
        note(f"bind {{grant.device.name}} {{node}}")
        {bind}
        return {{"at": node}}

    def unbind(self, grant, node):
        {unbind}
        note(f"unbind {{grant.device.name}} {{node}}")
"""

DRIVER = """
class Disks(Driver):
    name = "array.example.com"

    def prepare(self, grant):
        note(f"prepare {{grant.device.name}} {{self.node_name}}")
        return Edits(env={{"AT": grant.device.attributes["at"]}})

    def unprepare(self, grant):
        {unprepare}
        note(f"unprepare {{grant.device.name}} {{self.node_name}}")
"""


def array(directory, source=CONTROLLER + DRIVER, **lines):
    """Writes the file, with a line of Python in each named method, and returns its path."""
    usual = {"bind": "pass", "unbind": "pass", "unprepare": "pass", "nodes": "Nodes()"}
    (path := directory / "array.py").write_text(source.format_map(usual | lines))
    return path


def diary(directory):
    path = directory / "diary"
    return path.read_text().splitlines() if path.exists() else []


def life_of(disk, node="node-1"):
    return [f"{step} {disk} {node}" for step in ("bind", "prepare", "unprepare", "unbind")]
