# A small cluster, for `plan`: one node with two small GPUs, and one with two large ones.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.example.com"
---
apiVersion: v1
kind: Node
metadata:
  name: desk
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: desk-gpus
spec:
  driver: gpu.example.com
  nodeName: desk
  pool: {name: desk, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes: {model: {string: small}}
    capacity: {memory: {value: 24Gi}}
  - name: gpu-1
    attributes: {model: {string: small}}
    capacity: {memory: {value: 24Gi}}
---
apiVersion: v1
kind: Node
metadata:
  name: rack
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: rack-gpus
spec:
  driver: gpu.example.com
  nodeName: rack
  pool: {name: rack, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes: {model: {string: large}}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-1
    attributes: {model: {string: large}}
    capacity: {memory: {value: 80Gi}}
