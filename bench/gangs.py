"""What a gang of 512 pods with 8 DRA GPUs each, inside one block, adds to reading a half-full fleet of 5,000 nodes."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.fleet import workload
from bench.measure import KUBEDEVICE, Table, once

BLOCK, BLOCKS, PODS, RUNS = "example.com/block", 4, 512, 3
GATES = "GenericWorkload=true,TopologyAwareWorkloadScheduling=true"


def manifest(api_version: str, kind: str, name: str, spec: dict, **metadata: object) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def job_set(labels: dict[str, str], annotations: dict[str, str], cpus: int = 64, **more: object) -> list[dict]:
    claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 8}}]}}
    resources = {"requests": {"cpu": cpus, "memory": "512Gi"}, "claims": [{"name": "gpu"}]}
    pod = {
        "containers": [{"name": "main", "image": "busybox", "resources": resources}],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus-8"}],
        **more,
    }
    job = {
        "parallelism": PODS,
        "completions": PODS,
        "template": {"metadata": {"annotations": annotations}, "spec": pod},
    }
    spec = {"replicatedJobs": [{"name": "workers", "template": {"spec": job}}]}
    return [
        manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "gpus-8", {"spec": claim}),
        manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "train", spec, labels=labels),
    ]


def kueue() -> list[dict]:
    version, covered = "kueue.x-k8s.io/v1beta2", ["cpu", "memory", "example.com/gpu"]
    quotas = [{"name": each, "nominalQuota": "1P"} for each in covered]
    groups = [{"coveredResources": covered, "flavors": [{"name": "gpu", "resources": quotas}]}]
    levels = [{"nodeLabel": each} for each in (BLOCK, "example.com/rack", "kubernetes.io/hostname")]
    resources = {"deviceClassMappings": [{"name": covered[-1], "deviceClassNames": ["gpu"]}]}
    return [
        {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": resources},
        manifest(version, "Topology", "hall", {"levels": levels}),
        manifest(version, "ResourceFlavor", "gpu", {"nodeLabels": {"example.com/pool": "gpu"}, "topologyName": "hall"}),
        manifest(version, "ClusterQueue", "all", {"namespaceSelector": {}, "resourceGroups": groups}),
        manifest(version, "LocalQueue", "team", {"clusterQueue": "all"}),
    ]


def volcano() -> list[dict]:
    blocks = (f"b{number}" for number in range(BLOCKS))
    members = {x: [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {BLOCK: x}}}}] for x in blocks}
    group = {"minMember": PODS, "networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    return [
        *(
            manifest("topology.volcano.sh/v1alpha1", "HyperNode", x, {"tier": 1, "members": members[x]})
            for x in members
        ),
        manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "train", group),
        *job_set({}, {"scheduling.k8s.io/group-name": "train"}, schedulerName="volcano"),
    ]


def kai() -> list[dict]:
    unlimited = {key: {"quota": -1, "limit": -1} for key in ("gpu", "cpu", "memory")}
    claims, job = job_set({"kai.scheduler/queue": "team"}, {}, schedulerName="kai-scheduler")
    job["metadata"]["annotations"] = {
        "kai.scheduler/topology": "hall",
        "kai.scheduler/topology-required-placement": BLOCK,
    }
    return [
        manifest("kai.scheduler/v1alpha1", "Topology", "hall", {"levels": [{"nodeLabel": BLOCK}]}),
        manifest("scheduling.run.ai/v2", "Queue", "team", {"resources": unlimited}),
        claims,
        job,
    ]


def ways() -> dict[str, tuple[list[dict], list[str]]]:
    """The manifests and flags of each way to ask for one block."""
    policy = {"schedulingPolicy": {"gang": {"minCount": PODS}}, "schedulingConstraints": {"topology": [{"key": BLOCK}]}}
    group = manifest("scheduling.k8s.io/v1beta1", "PodGroup", "train", policy)
    queued = {"kueue.x-k8s.io/queue-name": "team"}, {"kueue.x-k8s.io/podset-required-topology": BLOCK}
    return {
        "--within": (job_set({}, {}), ["--within", BLOCK]),
        "PodGroup": ([group, *job_set({}, {}, schedulingGroup={"podGroupName": "train"})], []),
        # Kueue counts no DRA device on a node, so only the CPUs keep it from choosing nodes that lack them.
        "Kueue": ([*kueue(), *job_set(*queued, cpus=188)], []),
        "Volcano": (volcano(), []),
        "KAI": (kai(), []),
    }


def check(command: list[object], fits: bool) -> None:
    """An exit status of 1 may also mean undecided, which takes no time."""
    output = subprocess.run([*map(str, command), "-o", "json"], stdout=subprocess.PIPE, check=False).stdout
    (found,) = (each for each in json.loads(output)["workloads"] if each["name"] == "train")
    if (found["verdict"], found["placed"]) != (("fits", PODS) if fits else ("does-not-fit", 0)):
        sys.exit(f"{command} gave {found['verdict']}: {found['message']}")


def measure(directory: Path, shape: str, fits: bool, table: Table) -> None:
    options = ["--release", "1.37", "--feature-gates", GATES, "-f", workload(directory, f"{shape} 5000")]
    commands: dict[tuple[str, str], list[object]] = {}
    for number, (way, (items, flags)) in enumerate(ways().items()):
        (path := directory / f"job-{number}.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )
        commands |= {(verb, way): [KUBEDEVICE, verb, *options, "-f", path, *flags] for verb in ("plan", "why")}
        check(commands["plan", way], fits)
    # In turns, so that a busy moment of the machine falls on all alike.
    reading, seconds = [], {key: [] for key in commands}
    for _ in range(RUNS):
        reading.append(once(KUBEDEVICE, "plan", *options).seconds)
        for key, command in commands.items():
            seconds[key].append(once(*command, status=int(not fits)).seconds)
    table.row(f"reading the fleet, {shape} 5000", base := statistics.median(reading), "s")
    for (verb, way), times in seconds.items():
        what, taken = f"{verb}, a gang that {'fits' if fits else 'does not fit'}, {way}", statistics.median(times)
        table.row(what, taken / base, "x", 1.5 if verb == "plan" else 2, f"{taken:.2f} s")


def main() -> None:
    table = Table()
    with tempfile.TemporaryDirectory() as directory:
        measure(Path(directory), "half", True, table)
        measure(Path(directory), "scattered", False, table)
    table.finish()


if __name__ == "__main__":
    main()
