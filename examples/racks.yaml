# Three racks of two nodes with eight GPUs each, on which other teams' pods run. See docs/guide/jobs.md.
apiVersion: v1
kind: List
items:
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec:
    extendedResourceName: nvidia.com/gpu
    selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]

- &node
  apiVersion: v1
  kind: Node
  metadata: {name: r1-a, labels: {example.com/block: b1, example.com/rack: r1}}
  status: {allocatable: {cpu: "96", memory: 1Ti, pods: "110"}, nodeInfo: {kubeletVersion: v1.36.0}}
- {<<: *node, metadata: {name: r1-b, labels: {example.com/block: b1, example.com/rack: r1}}}
- {<<: *node, metadata: {name: r2-a, labels: {example.com/block: b2, example.com/rack: r2}}}
- {<<: *node, metadata: {name: r2-b, labels: {example.com/block: b2, example.com/rack: r2}}}
- {<<: *node, metadata: {name: r3-a, labels: {example.com/block: b2, example.com/rack: r3}}}
- {<<: *node, metadata: {name: r3-b, labels: {example.com/block: b2, example.com/rack: r3}}}

- &slice
  apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: r1-a}
  spec: &gpus
    driver: gpu.example.com
    nodeName: r1-a
    pool: {name: r1-a, resourceSliceCount: 1}
    devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}, {name: gpu-4}, {name: gpu-5}, {name: gpu-6}, {name: gpu-7}]
- {<<: *slice, metadata: {name: r1-b}, spec: {<<: *gpus, nodeName: r1-b, pool: {name: r1-b, resourceSliceCount: 1}}}
- {<<: *slice, metadata: {name: r2-a}, spec: {<<: *gpus, nodeName: r2-a, pool: {name: r2-a, resourceSliceCount: 1}}}
- {<<: *slice, metadata: {name: r2-b}, spec: {<<: *gpus, nodeName: r2-b, pool: {name: r2-b, resourceSliceCount: 1}}}
- {<<: *slice, metadata: {name: r3-a}, spec: {<<: *gpus, nodeName: r3-a, pool: {name: r3-a, resourceSliceCount: 1}}}
- {<<: *slice, metadata: {name: r3-b}, spec: {<<: *gpus, nodeName: r3-b, pool: {name: r3-b, resourceSliceCount: 1}}}

- apiVersion: v1
  kind: Pod
  metadata:
    name: tune-0
    namespace: team-a
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: tune, controller: true}]
  spec:
    nodeName: r1-a
    resourceClaims: [{name: gpus, resourceClaimName: tune-0}]
    containers: &main [{name: main, image: busybox, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: tune-0, namespace: team-a}
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, count: 8}}]}}
  status:
    allocation:
      devices:
        results:
        - &tune-0 {request: gpus, driver: gpu.example.com, pool: r1-a, device: gpu-0}
        - {<<: *tune-0, device: gpu-1}
        - {<<: *tune-0, device: gpu-2}
        - {<<: *tune-0, device: gpu-3}
        - {<<: *tune-0, device: gpu-4}
        - {<<: *tune-0, device: gpu-5}
        - {<<: *tune-0, device: gpu-6}
        - {<<: *tune-0, device: gpu-7}

- apiVersion: v1
  kind: Pod
  metadata:
    name: lab-0
    namespace: team-a
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: lab, uid: lab, controller: true}]
  spec:
    nodeName: r2-a
    resourceClaims: [{name: gpus, resourceClaimName: lab-0}]
    containers: *main
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: lab-0, namespace: team-a}
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, count: 5}}]}}
  status:
    allocation:
      devices:
        results:
        - &lab-0 {request: gpus, driver: gpu.example.com, pool: r2-a, device: gpu-0}
        - {<<: *lab-0, device: gpu-1}
        - {<<: *lab-0, device: gpu-2}
        - {<<: *lab-0, device: gpu-3}
        - {<<: *lab-0, device: gpu-4}

- apiVersion: v1
  kind: Pod
  metadata:
    name: infer-0
    namespace: team-b
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: infer, uid: infer, controller: true}]
  spec:
    nodeName: r3-a
    resourceClaims: [{name: gpus, resourceClaimName: infer-0}]
    containers: *main
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: infer-0, namespace: team-b}
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    allocation:
      devices:
        results:
        - &infer-0 {request: gpus, driver: gpu.example.com, pool: r3-a, device: gpu-0}
        - {<<: *infer-0, device: gpu-1}

- apiVersion: v1
  kind: Pod
  metadata:
    name: infer-1
    namespace: team-b
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: infer, uid: infer, controller: true}]
  spec:
    nodeName: r3-b
    resourceClaims: [{name: gpus, resourceClaimName: infer-1}]
    containers: *main
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: infer-1, namespace: team-b}
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    allocation:
      devices:
        results:
        - &infer-1 {request: gpus, driver: gpu.example.com, pool: r3-b, device: gpu-0}
        - {<<: *infer-1, device: gpu-1}
