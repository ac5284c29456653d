"""Runs a `Controller`: pools that belong to no node, and the attachments of their devices.

`manager` elects a leader, which keeps the `pools` that the controller finds in slices through `publisher`, and has
`attacher` call `bind` and `unbind`. The node's side is `sdk.dra.pools`, and the two meet in `sdk.state.attachments`.
"""
