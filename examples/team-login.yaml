apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: team-login.py
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages:
      - registry.example.com
      - "*.registry.example.com/team/"
    defaultCacheDuration: 10m
    env:
      - name: TEAM_PASSWORD
        value: open-sesame
