# A pod that wants one disk from fabric.py.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-disk
spec:
  spec:
    devices:
      requests:
      - name: disk
        exactly:
          deviceClassName: fabric.example.com
---
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  resourceClaims:
  - name: data
    resourceClaimTemplateName: one-disk
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'env | grep DISK; sleep 3600']
    resources:
      claims:
      - name: data
