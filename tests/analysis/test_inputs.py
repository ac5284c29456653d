import json

import pytest

import kubedevice
from kubedevice.model.problems import InputError
from tests.support.dumps import dump
from tests.support.manifests import node, pod

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def account(name, namespace="default"):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}


def with_accounts(**scope):
    cluster = dump(node(), account("trainer"), account("theirs", "other"))
    cluster["items"][0]["listed"].append({"resource": "serviceaccounts", **scope})
    return cluster


@pytest.mark.parametrize(
    ("sources", "name", "is_refused"),
    [
        ([with_accounts()], "trainer", False),
        ([with_accounts()], "default", False),
        ([with_accounts()], "theirs", True),
        ([with_accounts(), account("new")], "new", False),
        ([with_accounts(namespace="default")], "absent", True),
        ([with_accounts(namespace="other")], "absent", False),
        ([dump(node())], "absent", False),
        ([node(), account("default"), account("trainer")], "absent", False),
    ],
)
@pytest.mark.parametrize("field", ["serviceAccountName", "serviceAccount"])
def test_a_new_pod_needs_its_service_account_where_they_were_listed(sources, name, is_refused, field):
    [found] = kubedevice.plan(*sources, pod("p", **{field: name}), explain=True).pods
    assert (found.fits, [x.code for x in found.reasons]) == (not is_refused, ["missing-service-account"] * is_refused)


def test_a_scheduler_configuration_among_the_files_must_be_given_as_one(tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    with pytest.raises(InputError, match=r"config\.json.*--scheduler-config"):
        kubedevice.plan(tmp_path, pod("p"))
    assert kubedevice.plan(tmp_path, pod("p"), scheduler_config=path).fits


def executor(**fields):
    return {"executor": fields}


GPUS = {"name": "nvidia.com/gpu", "quantity": 8}


@pytest.mark.parametrize(
    ("spec", "is_noticed"),
    [
        (executor(gpu=GPUS), True),
        (executor(resourceName="amd.com/gpu", count="2"), True),
        ({"sparkConf": {"spark.executor.resource.gpu.amount": "1"}}, True),
        (executor(gpu=GPUS | {"quantity": 0}), False),
        (executor(name="team/job", image="example.com/spark", count=2), False),
        ({"values": executor(gpu=GPUS)}, False),
        ({"resources": [{"name": "nvidia.com/gpu", "nominalQuota": 8}]}, False),
        ({"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}, False),
    ],
)
def test_a_foreign_kind_that_names_a_resource_in_a_value(spec, is_noticed):
    foreign = {"apiVersion": "example.com/v1", "kind": "Application", "metadata": {"name": "a"}, "spec": spec}
    assert kubedevice.plan(foreign, pod("p")).fits != is_noticed
