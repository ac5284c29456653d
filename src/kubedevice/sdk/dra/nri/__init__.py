"""A driver as an NRI plugin. It is loaded only for a driver that has one of the three methods.

`plugin` keeps the connection and answers in time. `sandboxes` finds each pod's claims, and `setup` takes them through
`sandbox_started` and `sandbox_stopping`, with `records` a step ahead. `adjustments` asks `adjust_container`.
"""
