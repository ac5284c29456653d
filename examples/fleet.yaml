# A little of everything, for the map:
#   kubedevice plan -f examples/fleet.yaml -o html > plan.html
apiVersion: v1
kind: List
items:
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]}

# Whole GPUs. One has been tainted by its driver, and one by a rule while a pod holds it.
- &slice
  apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: train-1}
  spec:
    driver: gpu.example.com
    nodeName: train-1
    pool: {name: train-1, resourceSliceCount: 1}
    devices: &eight
    - &large {name: gpu-0, attributes: {model: {string: large}}, capacity: {memory: {value: 80Gi}}}
    - {<<: *large, name: gpu-1}
    - {<<: *large, name: gpu-2}
    - {<<: *large, name: gpu-3}
    - {<<: *large, name: gpu-4}
    - {<<: *large, name: gpu-5}
    - {<<: *large, name: gpu-6}
    - {<<: *large, name: gpu-7}
- <<: *slice
  metadata: {name: train-2}
  spec: {driver: gpu.example.com, nodeName: train-2, pool: {name: train-2, resourceSliceCount: 1}, devices: *eight}
- <<: *slice
  metadata: {name: train-3}
  spec:
    driver: gpu.example.com
    nodeName: train-3
    pool: {name: train-3, resourceSliceCount: 1}
    devices:
    - *large
    - {<<: *large, name: gpu-1}
    - {<<: *large, name: gpu-2, taints: [{key: gpu.example.com/xid, value: "79", effect: NoSchedule}]}
    - {<<: *large, name: gpu-3}
- apiVersion: resource.k8s.io/v1alpha3
  kind: DeviceTaintRule
  metadata: {name: replace-fan}
  spec:
    deviceSelector: {driver: gpu.example.com, pool: train-2, device: gpu-1}
    taint: {key: example.com/hot, effect: NoSchedule}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: tuning}
  spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    allocation:
      devices:
        results:
        - {request: gpus, driver: gpu.example.com, pool: train-2, device: gpu-0}
        - {request: gpus, driver: gpu.example.com, pool: train-2, device: gpu-1}
- apiVersion: v1
  kind: Pod
  metadata: {name: fine-tune}
  spec:
    nodeName: train-2
    resourceClaims: [{name: gpus, resourceClaimName: tuning}]
    containers: &main [{name: main, image: busybox, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}

# A card that is offered whole and in halves, and one that claims share.
- <<: *slice
  metadata: {name: serve-1-counters}
  spec:
    driver: gpu.example.com
    nodeName: serve-1
    pool: {name: serve-1, resourceSliceCount: 2}
    sharedCounters: [{name: card, counters: {memory: {value: 48Gi}}}]
- <<: *slice
  metadata: {name: serve-1}
  spec:
    driver: gpu.example.com
    nodeName: serve-1
    pool: {name: serve-1, resourceSliceCount: 2}
    devices:
    - name: gpu-0
      attributes: {model: {string: whole}}
      consumesCounters: [{counterSet: card, counters: {memory: {value: 48Gi}}}]
    - &half
      name: gpu-0-a
      attributes: {model: {string: half}}
      consumesCounters: [{counterSet: card, counters: {memory: {value: 24Gi}}}]
    - {<<: *half, name: gpu-0-b}
    - name: gpu-1
      attributes: {model: {string: shared}}
      allowMultipleAllocations: true
      capacity: {memory: {value: 48Gi}}

# A device plugin's node, and devices that every node can reach.
- apiVersion: v1
  kind: Node
  metadata: {name: older-1}
  status: {capacity: {example.com/gpu: "8"}, allocatable: {example.com/gpu: "7"}}
- <<: *slice
  metadata: {name: fabric}
  spec:
    driver: link.example.com
    allNodes: true
    pool: {name: fabric, resourceSliceCount: 1}
    devices: [{name: link-0}, {name: link-1}, {name: link-2}, {name: link-3}]

- &template
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: four-large}
  spec:
    spec:
      devices:
        requests:
        - name: gpus
          exactly:
            deviceClassName: gpu
            count: 4
            selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].model == "large"'}}]
- <<: *template
  metadata: {name: half-and-share}
  spec:
    spec:
      devices:
        requests:
        - name: half
          exactly:
            deviceClassName: gpu
            selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].model == "half"'}}]
        - name: share
          exactly:
            deviceClassName: gpu
            capacity: {requests: {memory: 12Gi}}
            selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].model == "shared"'}}]
- apiVersion: batch/v1
  kind: Job
  metadata: {name: pretrain}
  spec:
    parallelism: 4
    template:
      spec:
        restartPolicy: Never
        resourceClaims: [{name: gpus, resourceClaimTemplateName: four-large}]
        containers: *main
- apiVersion: v1
  kind: Pod
  metadata: {name: chat}
  spec: {resourceClaims: [{name: gpus, resourceClaimTemplateName: half-and-share}], containers: *main}
- apiVersion: v1
  kind: Pod
  metadata: {name: render}
  spec: {containers: [{name: main, image: busybox, resources: {limits: {example.com/gpu: 3}}}]}
