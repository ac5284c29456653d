# The placement rules of an eight-card Ascend server, as claims. Try:
#   kubedevice plan -f examples/npu-reports.yaml -f examples/npu-pods.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-ring}
spec:
  spec:
    devices:
      requests:
      - name: cards
        exactly: {deviceClassName: npu.huawei.com, count: 4}
      constraints:
      - matchAttribute: npu.huawei.com/ring
---
# Half from each ring.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: even-split}
spec:
  spec:
    devices:
      requests:
      - name: left
        exactly:
          deviceClassName: npu.huawei.com
          selectors: [{cel: {expression: 'device.attributes["npu.huawei.com"].ring == 0'}}]
      - name: right
        exactly:
          deviceClassName: npu.huawei.com
          selectors: [{cel: {expression: 'device.attributes["npu.huawei.com"].ring == 1'}}]
---
# A constraint ends at its claim, so the pods of one job each name the switch. superPodId works the same way.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: whole-node-under-switch-1}
spec:
  spec:
    devices:
      requests:
      - name: cards
        exactly:
          deviceClassName: npu.huawei.com
          count: 8
          selectors: [{cel: {expression: 'device.attributes["npu.huawei.com"].?torId.orValue(-1) == 1'}}]
---
# A job of one pod does not need the card's network link.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: no-network}
spec:
  spec:
    devices:
      requests:
      - name: card
        exactly:
          deviceClassName: npu.huawei.com
          tolerations: [{key: kubedevice/network, operator: Exists}]
---
apiVersion: v1
kind: Pod
metadata: {name: whole-node}
spec:
  resourceClaims: [{name: npu, resourceClaimTemplateName: whole-node-under-switch-1}]
  containers: [{name: main, image: busybox, resources: {claims: [{name: npu}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: ring}
spec:
  resourceClaims: [{name: npu, resourceClaimTemplateName: one-ring}]
  containers: [{name: main, image: busybox, resources: {claims: [{name: npu}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: split}
spec:
  resourceClaims: [{name: npu, resourceClaimTemplateName: even-split}]
  containers: [{name: main, image: busybox, resources: {claims: [{name: npu}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: solo}
spec:
  resourceClaims: [{name: npu, resourceClaimTemplateName: no-network}]
  containers: [{name: main, image: busybox, resources: {claims: [{name: npu}]}}]
