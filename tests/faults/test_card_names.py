import pytest

from kubedevice.faults.card_names import card_of, whole_cards_in


@pytest.mark.parametrize(
    ("name", "card", "is_whole"),
    [
        ("Ascend910-3", (3, "Ascend910"), True),
        ("npu-15", (15, "npu"), True),
        ("Ascend310P-V-0", (0, "Ascend310P-V"), True),
        ("Ascend310P-VPro-3", (3, "Ascend310P-VPro"), True),
        ("ascend310p-ipro-3", (3, "ascend310p-ipro"), True),
        ("my-own-npu-3", (3, "my-own-npu"), True),
        ("atlas-910-3", (3, "atlas-910"), True),
        ("atlas-910c-3", (3, "atlas-910c"), True),
        ("Ascend910-2c-111-0", (0, "Ascend910"), False),
        ("Ascend310P-4c.3cpu.ndvpp-100-3_1", (3, "Ascend310P"), False),
        ("my-npu-10c.3cpu.16g-100-3", (3, "my-npu"), False),
        ("Ascend310P-3-99", (3, "Ascend310P"), False),
        *((name, None, False) for name in ("", "3", "FF", "Ascend910", "npu3", "npu-x", "npu--3", "npu-٣")),
        *((name, None, False) for name in ("mine-2-3", "npu-1 npu-2", "npu-1;npu-2", "npu-" + "9" * 5000)),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_name_tells_its_card_or_none(name, card, is_whole):
    assert card_of(name) == card
    assert whole_cards_in([name]) == ({card} if is_whole else set())
