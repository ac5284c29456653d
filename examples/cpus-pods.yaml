# A pod with a CPU of cpus.py to itself, and one that is kept off it.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-cpu
spec:
  spec:
    devices:
      requests:
      - name: cpu
        exactly:
          deviceClassName: cpus.example.com
---
apiVersion: v1
kind: Pod
metadata:
  name: neighbour
spec:
  containers:
  - name: main
    image: busybox
    command: [sleep, '3600']
---
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  resourceClaims:
  - name: cpu
    resourceClaimTemplateName: one-cpu
  containers:
  - name: main
    image: busybox
    command: [sleep, '3600']
    resources:
      claims:
      - name: cpu
