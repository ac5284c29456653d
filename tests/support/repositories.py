"""Directories of manifests, charts and kustomizations."""

import json

from tests.support.manifests import claim, manifest, pod_spec, template, wish


def using_pod(name="p", templates=(), claims=(), request=None, **more):
    """A pod whose container lists each of its claims."""
    spec = pod_spec(list(claims), templates=list(templates))
    uses = [
        {"name": each["name"]} | ({"request": request} if request else {}) for each in spec.get("resourceClaims", ())
    ]
    spec["containers"] = [{"name": "main", "image": "x", "resources": {"claims": uses}}]
    return manifest("Pod", name, spec=spec, **more)


GOOD = [template("t", wish()), using_pod(templates=["t"])]
BAD = [claim("c", wish(-1))]
PLAIN_POD = [using_pod()]
CI_CONFIG = "stages: [build]\n"
TEMPLATE = "{{- if .Values.on }}\napiVersion: v1\nkind: Pod\n{{- end }}\n"
CHART = {"chart/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0\n", "chart/values.yaml": "kind: Pod\nspec: {}\n"}
PATCH = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {priority: 1}\n"


def write_tree(root, files):
    """Each file is given as text, as bytes, or as a list of objects."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "\n---\n".join(json.dumps(each, indent=1) for each in content)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
