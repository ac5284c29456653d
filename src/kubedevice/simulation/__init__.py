"""Which node a pod goes to. `plan` and the embedded scheduler share it. No I/O."""
