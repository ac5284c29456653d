"""What differs between kinds. `resources` has a row for each.

A row names the kind's `defaults`, its `strategies` and the `columns` that `kubectl get` shows.
"""
