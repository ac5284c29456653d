# From 1.35 a rule has no selectors. From reading upstream.
# run: lint --release 1.36
# exit: 1
# says: selectors: unknown field
---
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {cpu: '8', memory: 16Gi, pods: '110'}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: n1-gpu}, spec: {driver: gpu.example.com, pool: {name: n1, generation: 1, resourceSliceCount: 1}, nodeName: n1, devices: [{name: gpu-0}, {name: gpu-1}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}}
---
{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: a}, spec: {deviceSelector: {selectors: [{cel: {expression: 'false'}}]}, taint: {key: x/y, effect: NoSchedule}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: m, image: x, resources: {claims: [{name: c}]}}], resourceClaims: [{name: c, resourceClaimTemplateName: t}]}}
