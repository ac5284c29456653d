"""The alpha kinds of Kubernetes 1.30 and 1.31, which later releases withdrew. Loaded only where one is met."""
