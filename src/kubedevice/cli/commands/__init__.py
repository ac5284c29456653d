"""What each command does: one function that takes its options and returns the exit status.

A module here is imported only when its command runs. Daemons have modules of their own, so that they load no more.
"""
