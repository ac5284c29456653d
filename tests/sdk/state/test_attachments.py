"""The stored format of an attachment."""

import json
from pathlib import Path

import pytest

from kubedevice import Claim, Counters, Device, Grant, Version
from kubedevice.model.codec import decode
from kubedevice.model.core import Lease
from kubedevice.model.meta import ObjectMeta
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.attachments import RECORD_ANNOTATION, Attachment, AttachmentPhase, attachment_in, new_lease

CLAIM = Claim(uid="4f0c", namespace="shop", name="data", pods=("database",))
DEVICE = Device(
    "disk-0",
    attributes={"lun": 7, "firmware": Version("1.2.3")},
    capacity={"size": "100Gi"},
    counters=[Counters("shelf", total={"ports": 4}, used={"ports": 1})],
    binding_conditions=["Attached"],
    binding_failure_conditions=["Failed"],
)
CONFIG = {"cache": True}
GRANT = Grant(
    id="4f0c-disk-0", device=DEVICE, pool="a/b", request="disk", config=CONFIG, configs=(CONFIG,), claim=CLAIM
)
ATTACHMENT = Attachment(CLAIM, GRANT, "node-1", AttachmentPhase.BOUND)


def test_the_first_format_is_still_found_and_read():
    stored = decode(Lease, json.loads(Path(__file__).with_name("attachment-format-1.json").read_text()))
    written = new_lease("fabric.example.com", ATTACHMENT)
    assert (stored.name, stored.metadata.labels) == (written.name, written.metadata.labels)
    assert attachment_in(stored) == attachment_in(written) == ATTACHMENT


@pytest.mark.parametrize("content", ["", "{", '{"format":1}', '{"format":1,"phase":"Bound","node":"n","claim":{}}'])
def test_damage_is_an_error_that_names_the_lease(content):
    with pytest.raises(DriverError, match="cannot read the attachment in the Lease ns/name"):
        attachment_in(Lease(ObjectMeta("name", namespace="ns", annotations={RECORD_ANNOTATION: content})))
