# A pod that wants one six-sided die from dice.py.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-die
spec:
  spec:
    devices:
      requests:
      - name: die
        exactly:
          deviceClassName: dice.example.com
          selectors:
          - cel:
              expression: device.attributes["dice.example.com"].sides == 6
---
apiVersion: v1
kind: Pod
metadata:
  name: gambler
spec:
  resourceClaims:
  - name: luck
    resourceClaimTemplateName: one-die
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'echo "rolling $DIE"; od -An -N1 -tu1 /dev/die; sleep 3600']
    resources:
      claims:
      - name: luck
