# DRAExtendedResource is off in 1.34, so the pod stays pending. Seen on Kubernetes 1.34.3.
# run: why --release 1.34
# exit: 1
# says: fix: set --feature-gates DRAExtendedResource=true
---
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {kubernetes.io/hostname: a}}, status: {allocatable: {cpu: '64', memory: 512Gi, pods: '110'}, capacity: {cpu: '64', memory: 512Gi, pods: '110'}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {selectors: [{cel: {expression: device.driver == 'gpu.nvidia.com'}}], extendedResourceName: nvidia.com/gpu}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: a}, spec: {driver: gpu.nvidia.com, nodeName: a, pool: {name: a, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}, {name: gpu-4}, {name: gpu-5}, {name: gpu-6}, {name: gpu-7}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: legacy}, spec: {containers: [{name: m, image: x, resources: {limits: {nvidia.com/gpu: 1}}}]}}
