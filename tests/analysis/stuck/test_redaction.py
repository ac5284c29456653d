import json

import pytest

from tests.support.dumps import redumped
from tests.support.manifests import running
from tests.support.records import containers, event, terminated, waiting

ENV = [{"name": "PASSWORD", "value": "hunter2"}, {"name": "PIN", "value": "123"}, {"name": "VENDOR", "value": "nvidia"}]
MAIN = {"name": "main", "image": "app", "env": [*ENV, {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s"}}}]}
MESSAGES = {
    "denied: the value hunter2 is weak": "denied: the value [redacted] is weak",
    'env[1].value: Invalid value: "123"': 'env[1].value: Invalid value: "[redacted]"',
    "hook failed with TOKEN=abc PIN=123": "hook failed with TOKEN=[redacted] PIN=[redacted]",
    'invalid environment variable "FROM_A_SECRET=a"': "invalid environment variable [redacted]",
    'exec: "psql -W abc": stat psql -W abc: no such file': 'exec: "psql [redacted]"',
    'exec: "nvtop": not found': 'exec: "nvtop": not found',
    "unresolvable CDI devices nvidia.com/gpu=1234": "unresolvable CDI devices nvidia.com/gpu=1234",
}


@pytest.mark.parametrize("message", MESSAGES)
def test_a_quoted_message_keeps_no_environment(message):
    stuck = running("p", containers=[MAIN], status=containers(waiting("CreateContainerError", message)))
    _, kept, said, *_ = redumped(stuck, event("Failed", 1, message))["items"]
    assert kept["status"]["containerStatuses"][0]["state"]["waiting"]["message"] == MESSAGES[message]
    assert said["message"] == MESSAGES[message]


def test_what_a_container_has_printed_is_left_out():
    status = containers(waiting("PostStartHookError", "printed"), terminated("Error", "printed"))
    events = event("FailedPostStartHook", 1, "printed"), event("Failed", 1, "printed", name="gone")
    assert "printed" not in json.dumps(redumped(running("p", status=status), *events))
