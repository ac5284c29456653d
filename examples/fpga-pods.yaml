# For fpga.py. One pod takes a region of the first card, so the other, which needs a whole card, gets the second.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: cipher
spec:
  devices:
    requests:
    - name: fpga
      exactly:
        deviceClassName: fpga.example.com
        selectors:
        - cel:
            expression: device.attributes["fpga.example.com"].regions == 1
    config:
    - opaque:
        driver: fpga.example.com
        parameters: {bitstream: aes}
---
apiVersion: v1
kind: Pod
metadata:
  name: cipher
spec:
  resourceClaims:
  - name: fpga
    resourceClaimName: cipher
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'cat /fpga/$FPGA; sleep 3600']
    resources:
      claims:
      - name: fpga
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: transcoder
spec:
  devices:
    requests:
    - name: fpga
      exactly:
        deviceClassName: fpga.example.com
        selectors:
        - cel:
            expression: device.attributes["fpga.example.com"].regions == 4
    config:
    - opaque:
        driver: fpga.example.com
        parameters: {bitstream: video}
---
apiVersion: v1
kind: Pod
metadata:
  name: transcoder
spec:
  resourceClaims:
  - name: fpga
    resourceClaimName: transcoder
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'cat /fpga/$FPGA; sleep 3600']
    resources:
      claims:
      - name: fpga
