"""The driver SDK: the values that a driver deals in, and everything between them and Kubernetes."""
