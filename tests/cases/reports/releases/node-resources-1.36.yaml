# The device costs the node 4 CPUs: 6 + 4 of 8. From reading upstream.
# run: plan --release 1.36 --feature-gates DRANodeAllocatableResources=true
# exit: 1
# says: Insufficient cpu
---
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {cpu: '8', memory: 16Gi, pods: '110'}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: n1-gpu}, spec: {driver: gpu.example.com, pool: {name: n1, generation: 1, resourceSliceCount: 1}, nodeName: n1, devices: [{name: gpu-0, nodeAllocatableResourceMappings: {cpu: {allocationMultiplier: '6'}}}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: m, image: x, resources: {claims: [{name: c}], requests: {cpu: '4'}, limits: {cpu: '4'}}}], resourceClaims: [{name: c, resourceClaimTemplateName: t}]}}
