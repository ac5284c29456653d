"""The Container Device Interface: spec files as drivers write them and as container runtimes apply them.

A driver builds a `spec`, which `files` writes once it passes `validation`. In a runtime's place, the `resolver` finds
the files that define some IDs, and `merge` applies their edits. `runtimes` tells whether a real runtime would.
"""
