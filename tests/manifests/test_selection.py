"""What `plan` makes of directories, charts and kustomizations."""

import pytest

import kubedevice
from kubedevice.model.problems import InputError
from tests.support.repositories import CHART, CI_CONFIG, GOOD, PATCH, PLAIN_POD, TEMPLATE, write_tree

HELM = "helm template ./chart | kubedevice plan -f -"
KUSTOMIZE = "kubectl kustomize . | kubedevice plan -f -"


def kustomized(fields):
    return {"pod.yaml": PLAIN_POD, "kustomization.yaml": f"resources: [pod.yaml]\n{fields}"}


ANSWERED = {
    "a subdirectory, beside other YAML": ({"a/b/pod.yaml": PLAIN_POD, "ci.yaml": CI_CONFIG}, "ci.yaml: skipped as"),
    "a chart with nothing to render": (CHART | {"chart/templates/pod.yaml": PLAIN_POD}, "chart/values.yaml: skipped"),
    "a kustomization that moves no pod": (kustomized("images: [{name: x, newTag: v2}]"), KUSTOMIZE),
}
REFUSED = {
    "a template": (CHART | {"chart/templates/a.yaml": PLAIN_POD, "chart/templates/b.yaml": TEMPLATE}, HELM),
    "a template that parses": (CHART | {"pod.yaml": PLAIN_POD, "chart/templates/b.yaml": "# {{ include }}"}, HELM),
    "a template with another suffix": (CHART | {"pod.yaml": PLAIN_POD, "chart/templates/b.tpl": TEMPLATE}, HELM),
    "a dependency": ({"pod.yaml": PLAIN_POD, "chart/Chart.yaml": "dependencies:\n- name: gpu\n"}, HELM),
    "a template outside a chart": ({"pod.yaml": PLAIN_POD, "b.yaml": TEMPLATE}, "render it first"),
    "a patch": (kustomized("patches: [{path: patch.yaml}]") | {"patch.yaml": PATCH}, KUSTOMIZE),
    "replicas": (kustomized("replicas: [{name: p, count: 64}]"), KUSTOMIZE),
    "a kustomization without a suffix": ({"a.yaml": PLAIN_POD, "Kustomization": "namespace: lab"}, KUSTOMIZE),
    "a file that the kustomization leaves out": (kustomized("") | {"t.yaml": GOOD[:1]}, "t.yaml: the kustomization"),
    "a base that is elsewhere": (kustomized("components: [../gpu]"), "(../gpu); render it first"),
    "one pod in two overlays": ({"dev/a.yaml": GOOD, "prod/a.yaml": PLAIN_POD}, "dev/a.yaml; name one directory"),
    "no manifest": ({"ci.yaml": CI_CONFIG}, "the files hold no manifest"),
    "a file that is not text": ({"pod.yaml": PLAIN_POD, "b.yaml": b"ab\x01"}, "b.yaml:1: not YAML or JSON text"),
}


@pytest.mark.parametrize(("files", "warning"), ANSWERED.values(), ids=ANSWERED)
def test_answered(tmp_path, monkeypatch, files, warning):
    write_tree(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    plan = kubedevice.plan(".")
    assert [(each.name, each.fits) for each in plan.pods] == [("p", True)]
    assert warning in "\n".join(plan.warnings)


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_no_yes_rests_on_what_was_not_read(tmp_path, monkeypatch, files, message):
    write_tree(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as raised:
        kubedevice.plan(".")
    assert message in str(raised.value)
