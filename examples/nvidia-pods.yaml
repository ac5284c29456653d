# NVIDIA's two classes, a pod that wants a GPU with 16Gi or more, and one that wants an existing MIG device.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.nvidia.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: whole-gpu
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel:
              expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('16Gi')) >= 0
---
apiVersion: v1
kind: Pod
metadata:
  name: whole-gpu
spec:
  restartPolicy: Never
  resourceClaims:
  - name: gpu
    resourceClaimTemplateName: whole-gpu
  containers:
  - name: main
    image: ubuntu:24.04
    command: [nvidia-smi, -L]
    resources:
      claims:
      - name: gpu
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig-slice
spec:
  spec:
    devices:
      requests:
      - name: mig
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile.startsWith('1g.')
---
apiVersion: v1
kind: Pod
metadata:
  name: mig-slice
spec:
  restartPolicy: Never
  resourceClaims:
  - name: mig
    resourceClaimTemplateName: mig-slice
  containers:
  - name: main
    image: ubuntu:24.04
    command: [nvidia-smi, -L]
    resources:
      claims:
      - name: mig
