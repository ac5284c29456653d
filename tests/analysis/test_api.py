import json

import pytest

import kubedevice
from tests.simulation.why.cases import CASES
from tests.support.command import EXAMPLES
from tests.support.manifests import device_class, gpus, manifest, node, pod, resource_slice, running

FILES = [EXAMPLES / "gpu-nodes.yaml", EXAMPLES / "gpu-pods.yaml"]


def test_it_gives_what_the_command_prints(shell):
    printed = shell("plan", "-f", FILES[0], "-f", FILES[1], "--headroom", "-o", "json").stdout
    plan = kubedevice.plan(str(FILES[0]), FILES[1], headroom=True)
    assert plan.to_dict() == json.loads(printed)
    assert plan.fits
    assert plan.pods[0].verdict is kubedevice.Verdict.FITS


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([node()], {}, "the input has no pod"),
        (["absent.yaml"], {}, "absent.yaml: cannot read"),
        ([node(), {"kind": "Pod"}], {}, "<source 1>:1: apiVersion: Required value"),
        ([{"kind": object()}], {}, "not a path or a manifest"),
        ([pod("p")], {"release": "1.29"}, "use one from 1.30 to 1.38"),
        ([pod("p")], {"budget": 0}, "at least 1"),
        ([running("a"), running("b", meta={"uid": "uid-a"})], {}, "the pod default/a has it too"),
    ],
)
def test_bad_input(sources, options, message):
    with pytest.raises(kubedevice.InputError, match=message):
        kubedevice.plan(*sources, **options)


@pytest.mark.parametrize(
    ("objects", "release", "warning"),
    [
        (CASES["a tainted device"].objects, "1.34", "DRADeviceTaints, which is off by default in Kubernetes 1.34"),
        (CASES["a tainted device"].objects, "1.36", None),
        (CASES["a tainted device"].objects, None, "DRADeviceTaints, which is off by default in Kubernetes 1.34"),
        ([node(), running("p", phase="Succeeded")], "1.34", "nothing to place"),
        ([node(), pod("p", nodeName="elsewhere")], "1.34", "there is no node elsewhere"),
        ([node(), device_class(), resource_slice(gpus(1)), running("p", claims=["c"])], "1.34", "allocating it anew"),
        (
            [node(), manifest("Namespace", "default", status={"phase": "Terminating"}), pod("p")],
            "1.34",
            "being deleted",
        ),
    ],
)
def test_warnings(objects, release, warning):
    warnings = kubedevice.plan(objects, release=release).warnings
    assert any(warning in each for each in warnings) if warning else not warnings
