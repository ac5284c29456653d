# Does not fit on gpu-nodes.yaml. Ask why:
#   kubedevice why -f examples/gpu-nodes.yaml -f examples/stuck-pod.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel:
                  expression: device.capacity["gpu.example.com"].memory.compareTo(quantity("100Gi")) >= 0
---
apiVersion: v1
kind: Pod
metadata:
  name: giant
spec:
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: large-gpu}
  containers:
    - name: main
      image: busybox
      resources:
        claims: [{name: gpu}]
