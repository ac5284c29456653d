# Exclusive Jobs of two priorities share a rack.
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n0", "labels": {"rack": "a"}}, "status": {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}, "capacity": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}}}
---
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"rack": "a"}}, "status": {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}, "capacity": {"cpu": "8", "memory": "8Gi", "pods": "110", "example.com/gpu": "8", "ephemeral-storage": "100Gi"}}}
---
{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10, "preemptionPolicy": "Never"}
---
{"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "train", "annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}, "spec": {"replicatedJobs": [{"name": "a", "template": {"spec": {"parallelism": 1, "completions": 1, "template": {"spec": {"containers": [{"name": "main", "image": "trainer:1", "resources": {"limits": {"example.com/gpu": "8"}}}]}}}}}, {"name": "b", "template": {"spec": {"parallelism": 1, "completions": 1, "template": {"spec": {"containers": [{"name": "main", "image": "trainer:1", "resources": {"limits": {"example.com/gpu": "8"}}}], "priorityClassName": "high"}}}}}]}}
