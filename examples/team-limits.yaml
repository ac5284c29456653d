# A namespace with a LimitRange and a ResourceQuota, and two pods that they stop. Try `kubedevice why -f` on it.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: LimitRange
metadata: {name: caps}
spec:
  limits:
    - type: Container
      max: {nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: team}
spec:
  hard: {requests.nvidia.com/gpu: "10"}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  containers:
    - {name: main, image: notebook}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  containers:
    - name: main
      image: train
      resources:
        limits: {nvidia.com/gpu: "4"}
