"""A control-plane controller for dice.py, for the classic DRA of Kubernetes 1.30 and 1.31.

Run one in the cluster: `python dice_controller.py`.
"""

from kubedevice import ClassicController

DICE = [f"die-{i}" for i in range(4)]


class DiceController(ClassicController):
    """Every node has the same dice. They are given out from the last, where the scheduler would take the first."""

    name = "dice.example.com"

    def choose(self, claim, node, taken):
        free = [die for die in DICE if (node, die) not in taken]  # a node's pool has the node's name
        chosen = []
        for request in claim["spec"]["devices"]["requests"]:
            count = request["exactly"].get("count", len(DICE))  # a request for all has no count
            if count > len(free):
                return None
            chosen += [(request["name"], node, free.pop()) for _ in range(count)]
        return chosen


if __name__ == "__main__":
    DiceController().run()
