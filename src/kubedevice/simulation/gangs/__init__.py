"""Gangs: pods that are placed together or not at all.

A `GangScheduler` in `trial` reads one project's gangs and places them by its rules, and each is one file here.
`turns` gives them their turn in the queue. Nothing here is imported for an input without a gang.
"""
