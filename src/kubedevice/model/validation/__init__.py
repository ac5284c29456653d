"""The API server's rules for what may be stored, on typed values with their defaults filled in.

`objects.validate` picks the checks for an object's kind from the other modules, which share `rules`. Each check
yields the problems that it finds, under the field path that it is given.

Every object must keep the rules that placement relies on. The checks named `new_...` have the others, and apply only
to an object without a resourceVersion: a stored one may have come in under older rules, or lost fields in a dump.
"""
