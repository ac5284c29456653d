"""Operating-system plumbing that knows nothing of Kubernetes."""
