"""Image credential providers, from the kubelet's side and from the provider's, and the kubelet's pull records."""
