# A running batch job is in the way of an urgent pod, and there is a smaller node for it to move to.
apiVersion: v1
kind: Node
metadata: {name: large}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, example.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: small}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, example.com/gpu: 1}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: batch
  ownerReferences:
  - {apiVersion: batch/v1, kind: Job, name: batch, uid: 6f1c1f0e-52d3-4a0b-9c57-0d6f4f1b7a10, controller: true}
spec:
  nodeName: large
  containers:
  - {name: main, image: busybox, resources: {limits: {example.com/gpu: 1}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: urgent}
spec:
  priorityClassName: high
  containers:
  - {name: main, image: busybox, resources: {limits: {example.com/gpu: 4}}}
