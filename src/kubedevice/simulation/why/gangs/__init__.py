"""Says why a gang is refused, and what would let it start.

`explainer` makes the reasons. `search` looks for a placement that the gang's scheduler misses, and `steering` proposes
the edits that lead the scheduler to it. `fixes` proposes fewer pods, a wider level, more quota and other requests, and
`holders` the pods to stop. `changes` has the scheduler place the changed gang, so that only what works is offered.
"""
