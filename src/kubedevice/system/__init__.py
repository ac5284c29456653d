"""Operating-system plumbing that knows nothing of Kubernetes: files, locks, processes, tasks and time.

Every other package may import it. Import the module that you need: this one loads nothing, so that starts stay quick.
"""
