# One node, and more pods than it can take:
#   kubedevice plan -f examples/backlog.yaml --nodes-needed gpu-1
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: 96, memory: 1Ti, pods: 110, example.com/gpu: 8}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep}
spec:
  parallelism: 16
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: app, resources: {limits: {cpu: 8, example.com/gpu: 1}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: app, resources: {limits: {cpu: 64, example.com/gpu: 8}}}]
