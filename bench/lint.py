"""How `lint` grows with a repository: 3,000 files in nested folders against 300.

It compares CPU time, which other work on the machine hardly changes.
"""

import resource
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.measure import KUBEDEVICE, Table, once

CLAIM_TEMPLATE = """\
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {app}-gpu
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel:
              expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('{memory}Gi')) >= 0
"""
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {app}
spec:
  replicas: 2
  selector:
    matchLabels: {{app: {app}}}
  template:
    metadata:
      labels: {{app: {app}}}
    spec:
      tolerations:
      - {{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}}
      resourceClaims:
      - name: gpu
        resourceClaimTemplateName: {app}-{claim}
      containers:
      - name: server
        image: registry.example.com/{app}:1.{memory}
        ports:
        - containerPort: 8080
        resources:
          requests: {{cpu: "2", memory: {memory}Gi}}
          claims:
          - {{name: gpu, request: gpu}}
"""
SERVICE = """\
apiVersion: v1
kind: Service
metadata:
  name: {app}
spec:
  selector: {{app: {app}}}
  ports:
  - {{port: 80, targetPort: 8080}}
"""
FILES = {
    "claim.yaml": CLAIM_TEMPLATE,
    "deployment.yaml": DEPLOYMENT,
    "service.yml": SERVICE,
    "kustomization.yaml": "resources: [claim.yaml, deployment.yaml, service.yml]\n",
    "ci/pipeline.yaml": "stages: [build, deploy]\nvariables: {{APP: {app}}}\n",
}
STAGES = ("dev", "staging", "prod")


def write_repository(root: Path, files: int, claim: str) -> None:
    """Each application is there once for each stage, with the same names."""
    for index in range(files // len(FILES)):
        app, stage = divmod(index, len(STAGES))
        for name, text in FILES.items():
            path = root / f"team-{app // 10}" / f"app-{app}" / STAGES[stage] / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.format(app=f"app-{app}", memory=1 + index % 80, claim=claim))


def cpu_seconds(root: Path, status: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    once(KUBEDEVICE, "lint", "-f", root, "-o", "sarif", "--ignore", "kustomization", status=status)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    table = Table()
    for what, claim, status in (("clean", "gpu", 0), ("a typo in every Deployment", "gpus", 1)):
        seconds = {}
        for files in (300, 3000):
            with TemporaryDirectory() as directory:
                write_repository(Path(directory), files, claim)
                seconds[files] = statistics.median(cpu_seconds(Path(directory), status) for _ in range(3))
        note = f"{seconds[3000]:.2f} s against {seconds[300]:.2f} s"
        table.row(f"lint 3,000 files / 300, {what}", seconds[3000] / seconds[300], "x", bar=12, note=note)
    table.finish()


if __name__ == "__main__":
    main()
