"""Hardware faults on a cluster: the table of `faults show`, and the controller of `faults watch`."""
