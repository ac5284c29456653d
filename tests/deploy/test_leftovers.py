"""Which objects `manifests --leftovers` names. tests/real/test_upgrade.py does it on a cluster."""

import copy

import pytest

from kubedevice.deploy.leftovers import Installed, leftovers
from kubedevice.deploy.pods import labels_for
from kubedevice.model.problems import InputError
from tests.deploy.printed import Printed

LABELS = labels_for("devic.es")
ROLLED_OUT = {"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3}


@pytest.fixture
def version(tmp_path):
    def printed(entry, *flags):
        (config := tmp_path / "it.yaml").write_text(
            f"devices: [{{name: {entry}, groups: [{{paths: [{{path: /dev/a}}]}}]}}]"
        )
        return Printed("--driver", config, *flags)

    return printed


def cluster(applied, running, history=(), **status):
    labelled = {str(each["metadata"]) + each["kind"]: each for printed in applied for each in printed.objects}
    daemon_sets = [copy.deepcopy(each.one("DaemonSet")) | {"status": ROLLED_OUT | status} for each in running]
    for each in daemon_sets:
        each["metadata"] |= {"uid": "uid", "generation": 2}
    revisions = [{"metadata": {"ownerReferences": [{"uid": "uid"}]}, "data": each.one("DaemonSet")} for each in history]
    return Installed([each for each in labelled.values() if each["kind"] != "DaemonSet"], daemon_sets, revisions)


def named(printed, installed):
    return {(each["kind"], each["metadata"]["name"]) for each in leftovers(printed.objects, LABELS, installed)}


def config_map(printed):
    return "ConfigMap", printed.one("ConfigMap")["metadata"]["name"]


def test_a_config_map_stays_for_as_long_as_a_revision_names_it(version):
    first, second, third = versions = [version(each) for each in ("aa", "bb", "cc")]
    classes = {("DeviceClass", "aa.devic.es"), ("DeviceClass", "bb.devic.es")}
    assert named(third, cluster(versions, [third], [second])) == {config_map(first), *classes}
    assert named(third, cluster(versions, [], [second])) == {config_map(first), config_map(second), *classes}


def test_so_does_an_account_with_its_policy(version):
    dra, plugin = version("aa"), version("aa", "--api=device-plugin")
    assert {kind for kind, _ in named(plugin, cluster([dra], [plugin], [dra]))} == {"DeviceClass"}
    assert {kind for kind, _ in named(plugin, cluster([dra], [plugin]))} == set(dra.kinds) - set(plugin.kinds)


@pytest.mark.parametrize("status", [{"observedGeneration": 1}, {"updatedNumberScheduled": 2}, {"numberAvailable": 0}])
def test_nothing_is_named_during_a_rollout(version, status):
    new = version("bb")
    with pytest.raises(InputError, match="is not rolled out"):
        named(new, cluster([new], [new], **status))


@pytest.mark.parametrize(
    ("running", "complaint"),
    [
        (["aa"], "apply them first"),
        (["bb", "--api=both"], "apply them first"),
        (["bb", "-n", "other"], "other/kubedevice-devic-es runs this driver too"),
    ],
)
def test_nor_while_something_else_runs(version, running, complaint):
    other = version(*running)
    with pytest.raises(InputError, match=complaint):
        named(version("bb"), cluster([other], [other]))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(["--faults", "--leftovers"], "needs --driver or --from"), (["--driver=fake", "--context=a"], "for --leftovers")],
)
def test_bad_usage(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        Printed(*arguments)


def test_nor_with_options_that_change_only_the_classes(version):
    old = version("aa", "--release=1.30")
    with pytest.raises(InputError, match="the cluster has no DeviceClass"):
        named(version("aa", "--release=1.32"), cluster([old], [old]))
