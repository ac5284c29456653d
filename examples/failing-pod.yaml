# What a cluster holds of a pod whose driver has lost its CDI file. Try `kubedevice why -f examples/failing-pod.yaml`.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110", example.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: trainer
      resources:
        limits: {example.com/gpu: 1}
status:
  phase: Pending
  containerStatuses:
    - name: main
      state:
        waiting:
          reason: CreateContainerError
          message: "CDI device injection failed: unresolvable CDI devices example.com/gpu=0"
