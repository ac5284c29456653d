"""The manifests that run our daemons in a cluster."""
