# A deployment of generic-device-plugin, as one of its users might have it.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shop-devices, namespace: kube-system}
spec:
  selector: {matchLabels: {app: shop-devices}}
  template:
    metadata: {labels: {app: shop-devices}}
    spec:
      nodeSelector: {floor: workshop}
      tolerations: [{key: dusty, operator: Exists}]
      containers:
        - name: plugin
          image: squat/generic-device-plugin
          args:
            - --domain=shop.example.com
            - --device
            - "{name: zero, groups: [{count: 3, paths: [{path: /dev/zero, mountPath: /dev/mine}]}]}"
          resources:
            requests: {cpu: 50m, memory: 10Mi}
            limits: {cpu: 50m, memory: 20Mi}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            - {name: dev, mountPath: /dev}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: dev, hostPath: {path: /dev}}
