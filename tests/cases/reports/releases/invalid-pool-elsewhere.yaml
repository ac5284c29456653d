# From 1.35 an invalid pool fails only its node. Seen with upstream's 1.37 allocator.
# run: plan --release 1.37
# exit: 0
# says: fits on n2
---
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {cpu: '8', memory: 16Gi, pods: '110'}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n2}, status: {allocatable: {cpu: '8', memory: 16Gi, pods: '110'}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: x1}, spec: {driver: gpu.example.com, pool: {name: n1, generation: 1, resourceSliceCount: 2}, nodeName: n1, devices: [{name: gpu-0}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: x2}, spec: {driver: gpu.example.com, pool: {name: n1, generation: 1, resourceSliceCount: 2}, nodeName: n1, devices: [{name: gpu-0}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: n2-gpu}, spec: {driver: gpu.example.com, pool: {name: n2, generation: 1, resourceSliceCount: 1}, nodeName: n2, devices: [{name: gpu-0}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: m, image: x, resources: {claims: [{name: c}]}}], resourceClaims: [{name: c, resourceClaimTemplateName: t}]}}
