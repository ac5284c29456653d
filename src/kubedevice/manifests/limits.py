"""Input beyond these limits is refused. docs/reference/input.md states them."""

MAX_INPUT_BYTES = 1 << 30
MAX_NESTING = 100
# YAML aliases are refused when they exceed both.
MAX_ALIAS_FACTOR = 100
MAX_ALIAS_NODES = 1_000_000
# Repeating a long string costs as much as repeating many short ones.
CHARACTERS_PER_NODE = 64

TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


class SyntaxProblem(Exception):
    """Text that is not the YAML or JSON it should be, or is past a limit. Line 0 is the file as a whole."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
