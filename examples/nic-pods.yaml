# Two pods that share one card of nic.py.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: streamer
spec:
  devices:
    requests:
    - name: port
      exactly:
        deviceClassName: nic.example.com
        capacity:
          requests: {bandwidth: 60G}
    config:
    - opaque:
        driver: nic.example.com
        parameters: {interfaceName: data0, mtu: 9000}
---
apiVersion: v1
kind: Pod
metadata:
  name: streamer
spec:
  resourceClaims:
  - name: port
    resourceClaimName: streamer
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'echo $DATA0_ADDRESS; sleep 3600']
    resources:
      claims:
      - name: port
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: backup
spec:
  devices:
    requests:
    - name: port
      exactly:
        deviceClassName: nic.example.com
        capacity:
          requests: {bandwidth: 40G}
    config:
    - opaque:
        driver: nic.example.com
        parameters: {mtu: 1400}
---
apiVersion: v1
kind: Pod
metadata:
  name: backup
spec:
  resourceClaims:
  - name: port
    resourceClaimName: backup
  containers:
  - name: main
    image: busybox
    command: [sh, -c, 'echo $NET1_ADDRESS; sleep 3600']
    resources:
      claims:
      - name: port
