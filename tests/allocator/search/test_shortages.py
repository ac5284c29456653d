import pytest

from kubedevice.allocator.search import shortage
from tests.support.hard_problems import either, need, pod


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (pod([need(0b11), need(0b01)]), None),
        (pod([need(0b11, 2), need(0b11), need(0b100, 2)]), ((2,), 0b100, 2)),
        (pod([need(0b11), need(0b11100), need(0b01), need(0b10)]), ((0, 2, 3), 0b11, 3)),
        (pod([either((0b01, 1), (0b110, 2)), need(0b111, 3)]), ((0, 1), 0b111, 4)),
        (pod([need(0, 0, everything=0)]), ((0,), 0, 1)),
        (pod([need(0b1), need(0b1)], shareable=0b1), None),
        (pod([need(0b11, 2), need(0b11, 2)], shareable=0b1), ((0, 1), 0b10, 2)),
        (pod([need(0b1), need(0b1, admin=True)]), ((0, 1), 0b1, 2)),
        (pod([need(0b1), need(0b1, admin=True, claim=1)]), None),
        (pod([need(0b1, admin=True), need(0b1, claim=1)]), ((0, 1), 0b1, 2)),
    ],
)
def test_shortage(problem, expected):
    assert shortage(problem) == expected
