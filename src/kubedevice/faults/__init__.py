"""Turns Ascend (MindCluster) fault reports into device taints. Nothing here does I/O.

`sources` knows the ConfigMaps that carry reports, `reports` decodes them, and `cache` keeps each node's latest.
`detection` reads faults from those and decides when one has ended, and `rules` turns them into DeviceTaintRules.
`card_names` and `cards` tell which card, device and pod a fault is about. `fleet` does all of it at once, for files.
"""
