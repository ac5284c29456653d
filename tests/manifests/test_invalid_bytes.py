import json

import pytest

from kubedevice.manifests.yaml_writer import dump_yaml
from tests.model.objects import as_list, errors, pod, read, resource
from tests.model.validation.cases import attribute

DAMAGED = {
    "spec.devices[0].attributes.a.string": attribute(string="é"),
    "spec.config[0].opaque.parameters.\ufffd": resource(
        "DeviceClass", {"config": [{"opaque": {"driver": "a", "parameters": {"é": 1}}}]}
    ),
}


@pytest.mark.parametrize("write", [dump_yaml, lambda raw: json.dumps(as_list(raw), ensure_ascii=False)])
@pytest.mark.parametrize(("field", "raw"), DAMAGED.items())
def test_a_changed_value_is_refused(write, field, raw):
    [error] = errors(write(raw).encode("latin-1"))
    assert f": {field}: " in error
    assert error.endswith("save the file as UTF-8")


def test_comments_and_skipped_objects_may_hold_anything():
    text = f"# é\n{dump_yaml(pod())}---\n{{apiVersion: v1, kind: ConfigMap, data: {{a: é}}}}"
    manifests = read(text.encode("latin-1"))
    assert (len(manifests.items), manifests.findings) == (1, [])


def test_a_replacement_character_that_was_written_stays():
    assert errors(dump_yaml(attribute(string="\ufffd"))) == []
