# Four nodes that two teams share, for a weekly report:
#   kubedevice usage -f examples/teams.yaml --by owner
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: gpu-1}
  status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
- {<<: *node, metadata: {name: gpu-2}}
- {<<: *node, metadata: {name: gpu-3}}
- {<<: *node, metadata: {name: gpu-4}, spec: {unschedulable: true}}

- &pod
  apiVersion: v1
  kind: Pod
  metadata:
    name: train-0
    namespace: research
    labels: {cost-center: "007"}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train, controller: true}]
  spec:
    nodeName: gpu-1
    containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 6, cpu: 48, memory: 288Gi}}}]
  status: {phase: Running}
- <<: *pod
  metadata: &chat
    name: chat-0
    namespace: serving
    labels: {cost-center: platform}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, uid: chat, controller: true}]
  spec:
    nodeName: gpu-2
    containers: &one [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1, cpu: 8, memory: 48Gi}}}]
- {<<: *pod, metadata: {<<: *chat, name: chat-1}, spec: {nodeName: gpu-3, containers: *one}}

# It holds no GPU, and leaves CPU for only two of the node's seven.
- <<: *pod
  metadata: {name: preprocess, namespace: research}
  spec:
    nodeName: gpu-3
    containers: [{name: main, image: busybox, resources: {requests: {cpu: 40, memory: 64Gi}}}]
