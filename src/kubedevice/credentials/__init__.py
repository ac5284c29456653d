"""Image credential providers, from the provider's side and from the kubelet's.

`provider` is all that a provider written in Python loads. The rest does what the kubelet does: `config` reads the
CredentialProviderConfig, `plugin` runs a provider and caches its answers, `keyring` picks the logins that match an
image, and `pulling` decides whether a pod must pull, by the pull `records`. What a provider prints goes through
`redaction` before it is shown. `checking` and `reports` serve the `credentials` commands.
"""
