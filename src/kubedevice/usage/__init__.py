"""Who holds which device: in a cluster, after a plan, or on one node."""
