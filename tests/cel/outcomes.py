"""Asks our own implementation about the device of the tables."""

import msgspec

from kubedevice.cel import CompileError, EvaluationError, compile_selector
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import SliceDevice
from tests.cel.cases import DEVICE, DRIVER, expand


def device_from(fields: dict) -> SliceDevice:
    return msgspec.convert(fields, SliceDevice, dec_hook=lambda _, text: Quantity.parse(text))


def outcome(expression: str, fields: dict = DEVICE) -> tuple[str, str]:
    """One of true, false, error and refused, and the message that comes with the last two."""
    try:
        return str(compile_selector(expand(expression)).matches(DRIVER, device_from(fields))).lower(), ""
    except CompileError as error:
        return "refused", error.message
    except EvaluationError as error:
        return "error", str(error)
