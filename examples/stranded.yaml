# Two nodes with four GPUs each. Spread over both, the small pods leave no node for the large one.
apiVersion: v1
kind: Node
metadata: {name: left}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, example.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata: {name: right}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110, example.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: small-1}
spec:
  containers:
  - {name: main, image: busybox, resources: {limits: {cpu: 1, example.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata: {name: small-2}
spec:
  containers:
  - {name: main, image: busybox, resources: {limits: {cpu: 1, example.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata: {name: large}
spec:
  containers:
  - {name: main, image: busybox, resources: {limits: {cpu: 1, example.com/gpu: 4}}}
