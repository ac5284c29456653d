# Two pods for `--driver fake`, or for the cluster in gpu-nodes.yaml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.example.com
          count: 2
          selectors:
          - cel:
              expression: device.capacity["gpu.example.com"].memory.compareTo(quantity("40Gi")) >= 0
      constraints:
      - matchAttribute: gpu.example.com/model
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: sliced-gpu
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: gpu.example.com
    config:
    - opaque:
        driver: gpu.example.com
        parameters:
          apiVersion: gpu.resource.example.com/v1alpha1
          kind: GpuConfig
          sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Short}}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  resourceClaims:
  - name: accelerators
    resourceClaimTemplateName: two-large-gpus
  containers:
  - name: train
    image: busybox
    command: [sleep, "3600"]
    resources:
      claims:
      - name: accelerators
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  resourceClaims:
  - name: accelerator
    resourceClaimName: sliced-gpu
  containers:
  - name: kernel
    image: busybox
    command: [sleep, "3600"]
    resources:
      claims:
      - name: accelerator
