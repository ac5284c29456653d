# Two nodes with running pods:
#   kubedevice plan -f examples/drain.yaml --without pool=old
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: old-1, labels: {pool: old}}
  status: &four {allocatable: {cpu: 32, memory: 128Gi, pods: 110, example.com/gpu: 4}}
- {apiVersion: v1, kind: Node, metadata: {name: new-1, labels: {pool: new}}, status: *four}

- &pod
  apiVersion: v1
  kind: Pod
  metadata:
    name: chat-1
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]
  spec:
    nodeName: old-1
    containers: [{name: main, image: app, resources: {limits: {example.com/gpu: 1}}}]
  status: {phase: Running}
- <<: *pod
  metadata:
    name: search-0
    labels: {app: search}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: search, uid: search, controller: true}]
- <<: *pod
  metadata: {name: notebook}

- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: search}
  spec: {minAvailable: 1, selector: {matchLabels: {app: search}}}
