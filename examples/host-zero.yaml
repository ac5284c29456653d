# Host devices that any Linux machine has: three pods at a time get /dev/zero as /dev/mine.
devices:
- name: zero
  groups:
  - count: 3
    paths:
    - path: /dev/zero
      mountPath: /dev/mine
