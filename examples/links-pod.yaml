# A pod that gets a link of links.py as net1.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: link
spec:
  spec:
    devices:
      requests:
      - name: link
        exactly:
          deviceClassName: links.example.com
      config:
      - opaque:
          driver: links.example.com
          parameters: {interfaceName: net1}
---
apiVersion: v1
kind: Pod
metadata:
  name: router
spec:
  resourceClaims:
  - name: link
    resourceClaimTemplateName: link
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'ip address show net1; sleep 3600']
    resources:
      claims:
      - name: link
