# A pod that is not root, and wants a device from host-zero.yaml.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-zero
spec:
  spec:
    devices:
      requests:
      - name: zero
        exactly:
          deviceClassName: zero.devic.es
---
apiVersion: v1
kind: Pod
metadata:
  name: reader
spec:
  securityContext:
    runAsUser: 1000
  resourceClaims:
  - name: zero
    resourceClaimTemplateName: one-zero
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'od -N4 /dev/mine; sleep 3600']
    resources:
      claims:
      - name: zero
