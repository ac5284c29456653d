"""The ways in which a selector can fail."""

TOO_COMPLEX = "too complex, exceeds cost limit"


class CompileError(Exception):
    """An expression that Kubernetes would refuse. `line` and `column` start at 1, and are 0 if no place is to blame."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.message, self.line, self.column = message, line, column

    @classmethod
    def at(cls, message: str, expression: str, offset: int) -> "CompileError":
        return cls(message, expression.count("\n", 0, offset) + 1, offset - expression.rfind("\n", 0, offset))


class EvaluationError(Exception):
    """A selector gave no answer for a device. The same device always fails in the same way."""


class Aborted(Exception):
    """Raised to end an evaluation at once. It is no EvaluationError, because `||` and `exists` can absorb those."""
