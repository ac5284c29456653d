- id: kubedevice-lint
  name: kubedevice lint
  description: Check Kubernetes manifests for mistakes with GPUs and other devices.
  language: python
  entry: kubedevice lint --changed
  files: (?i)(\.(ya?ml|json)|(^|/)Kustomization)$
  # One process sees all the files, and its account of what it skipped is shown even when it passes.
  require_serial: true
  verbose: true
