# One entry of each kind. `kubedevice discover --driver examples/host-devices.yaml` shows which this machine has.
devices:
- name: serial
  groups:
  - paths:
    - path: /dev/serial/by-id/*
      mountPath: /dev/serial0
- name: audio
  groups:
  - count: 10
    paths:
    - path: /dev/snd
    - path: /etc/asound.conf
      type: Mount
      readOnly: true
      optional: true
- name: zigbee
  groups:
  - usb:
    - {vendor: "10c4", product: "ea60"}
- name: intel-gpu
  groups:
  - count: 4
    pci:
    - {vendor: "8086", class: "03"}
