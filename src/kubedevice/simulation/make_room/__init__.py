"""Finds the fewest moves of running pods with which some waiting pods fit, and the steps that carry them out.

`movable` says which pods may be moved, and `simulator` moves them in a planner's snapshot. `waiting` tells whether
there is room yet, and `bounds` counts the moves that any answer needs. `search` has `greedy` find an answer quickly,
and `exhaustive` try every shorter one as far as a limit allows. An answer counts only once `steering` has found the
cordons with which no choice of the scheduler can spoil it. If there is none, `causes` says why.
"""
