# No node has the label of the node selector strategy.
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n0", "labels": {"rack": "a"}}, "status": {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}, "capacity": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"rack": "a"}}, "status": {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}, "capacity": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}}}
---
{"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "train", "annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack", "alpha.jobset.sigs.k8s.io/node-selector": "true"}}, "spec": {"replicatedJobs": [{"name": "w", "template": {"spec": {"parallelism": 2, "completions": 2, "template": {"spec": {"containers": [{"name": "main", "image": "trainer:1", "resources": {"limits": {"example.com/gpu": "8"}}}]}}}}}]}}
