# Three Ascend servers and two switches, made with kubedevice.testing.
# On npu-1, card 3 is broken and card 0 has lost its network link.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mindx-dl-deviceinfo-npu-1
  namespace: kube-system
  labels:
    mx-consumer-cim: "true"
data:
  DeviceInfoCfg: '{"DeviceInfo":{"DeviceList":{"huawei.com/Ascend910":"Ascend910-0,Ascend910-1,Ascend910-2,Ascend910-4,Ascend910-5,Ascend910-6,Ascend910-7","huawei.com/Ascend910-Fault":"[{\"fault_type\":\"CardUnhealthy\",\"npu_name\":\"Ascend910-3\",\"large_model_fault_level\":\"SeparateNPU\",\"fault_level\":\"SeparateNPU\",\"fault_handling\":\"SeparateNPU\",\"fault_code\":\"80E18402\",\"fault_time_and_level_map\":{\"80E18402\":{\"fault_time\":1798000000000,\"fault_level\":\"SeparateNPU\"}}},{\"fault_type\":\"CardNetworkUnhealthy\",\"npu_name\":\"Ascend910-0\",\"large_model_fault_level\":\"PreSeparateNPU\",\"fault_level\":\"PreSeparateNPU\",\"fault_handling\":\"PreSeparateNPU\",\"fault_code\":\"81078603\",\"fault_time_and_level_map\":{\"81078603\":{\"fault_time\":1798000000000,\"fault_level\":\"PreSeparateNPU\"}}}]","huawei.com/Ascend910-NetworkUnhealthy":"Ascend910-0","huawei.com/Ascend910-Recovering":"","huawei.com/Ascend910-Unhealthy":"Ascend910-3"},"UpdateTime":1798000000},"SuperPodID":-2,"ServerIndex":-2,"CheckCode":"cd4fb751d13d5617c0e88f9f32bef6d63aa5363f500366790fc5fab48f2cf12b"}'
  SwitchInfoCfg: '{"FaultCode":null,"FaultLevel":"","UpdateTime":1798000000,"NodeStatus":"Healthy"}'
  ManuallySeparateNPU: ""
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mindx-dl-deviceinfo-npu-2
  namespace: kube-system
  labels:
    mx-consumer-cim: "true"
data:
  DeviceInfoCfg: '{"DeviceInfo":{"DeviceList":{"huawei.com/Ascend910":"Ascend910-0,Ascend910-1,Ascend910-2,Ascend910-3,Ascend910-4,Ascend910-5,Ascend910-6,Ascend910-7","huawei.com/Ascend910-Fault":"[]","huawei.com/Ascend910-NetworkUnhealthy":"","huawei.com/Ascend910-Recovering":"","huawei.com/Ascend910-Unhealthy":""},"UpdateTime":1798000000},"SuperPodID":-2,"ServerIndex":-2,"CheckCode":"1b1d2ffef9359559a2d65fa0fd29d425689e8bbd338008b2518837016bafa237"}'
  SwitchInfoCfg: '{"FaultCode":null,"FaultLevel":"","UpdateTime":1798000000,"NodeStatus":"Healthy"}'
  ManuallySeparateNPU: ""
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mindx-dl-deviceinfo-npu-3
  namespace: kube-system
  labels:
    mx-consumer-cim: "true"
data:
  DeviceInfoCfg: '{"DeviceInfo":{"DeviceList":{"huawei.com/Ascend910":"Ascend910-0,Ascend910-1,Ascend910-2,Ascend910-3,Ascend910-4,Ascend910-5,Ascend910-6,Ascend910-7","huawei.com/Ascend910-Fault":"[]","huawei.com/Ascend910-NetworkUnhealthy":"","huawei.com/Ascend910-Recovering":"","huawei.com/Ascend910-Unhealthy":""},"UpdateTime":1798000000},"SuperPodID":-2,"ServerIndex":-2,"CheckCode":"1b1d2ffef9359559a2d65fa0fd29d425689e8bbd338008b2518837016bafa237"}'
  SwitchInfoCfg: '{"FaultCode":null,"FaultLevel":"","UpdateTime":1798000000,"NodeStatus":"Healthy"}'
  ManuallySeparateNPU: ""
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: basic-tor-node-cm
  namespace: kube-system
  labels: {}
data:
  tor_info: '{"version":"1.0","tor_count":1,"server_list":[{"tor_id":0,"server":[{"server_ip":"10.0.0.1","npu_count":8,"slice_id":0}]},{"tor_id":1,"server":[{"server_ip":"10.0.1.1","npu_count":8,"slice_id":0}]}]}'
---
apiVersion: v1
kind: Node
metadata:
  name: npu-1
status:
  addresses:
  - type: InternalIP
    address: 10.0.0.1
---
apiVersion: v1
kind: Node
metadata:
  name: npu-2
status:
  addresses:
  - type: InternalIP
    address: 10.0.1.1
