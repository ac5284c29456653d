"""What a driver's author sees: the `Driver` class and the values that go in and out of it.

`discover` returns `devices`, `prepare` gets one of the `grants` and returns `edits`. The values check nothing
themselves: the SDK checks them with `validation`, and words what is wrong with `errors`.
"""
