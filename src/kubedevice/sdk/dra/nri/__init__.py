"""A driver as an NRI plugin. It is loaded only for a driver that has one of the three methods.

`plugin` keeps the connection and answers in time. `sandboxes` takes each pod's sandbox through `sandbox_started` and
`sandbox_stopping`, with `records` a step ahead of the driver. `adjustments` asks `adjust_container`.
"""
