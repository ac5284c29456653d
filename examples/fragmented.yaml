# Three nodes have six of their twelve GPUs free between them, and none has room for a pod that wants four.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: gpu-1}, status: &node {allocatable: {pods: 110, example.com/gpu: 4}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-2}, status: *node}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-3}, status: *node}
- apiVersion: v1
  kind: Pod
  metadata:
    name: serve-7d4b9-a
    labels: &labels {app: serve, pod-template-hash: 7d4b9}
    ownerReferences: &serve [{apiVersion: apps/v1, kind: ReplicaSet, name: serve-7d4b9, uid: "1", controller: true}]
  spec:
    nodeName: gpu-1
    containers: &one [{name: main, image: busybox, resources: {limits: {example.com/gpu: 1}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: serve-7d4b9-b, labels: *labels, ownerReferences: *serve}
  spec: {nodeName: gpu-2, containers: *one}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: notebook-1}
  spec:
    nodeName: gpu-2
    containers: &two [{name: main, image: busybox, resources: {limits: {example.com/gpu: 2}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: notebook-2}
  spec: {nodeName: gpu-3, containers: *two}
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata: {name: train, resourceVersion: "1"}
  spec:
    containers: [{name: main, image: busybox, resources: {limits: {example.com/gpu: 4}}}]
  status: {phase: Pending}
