"""From Ascend (MindCluster) fault reports to device taints. No I/O.

`reports` decodes them and `cache` keeps each node's latest. `findings` reads faults from those, `tracking` decides
when one has ended, and `rules` turns them into DeviceTaintRules. `fleet` does all of it at once, for files.
"""
