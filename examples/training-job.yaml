# Eight workers with two GPUs each. See docs/guide/jobs.md.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
spec:
  replicatedJobs:
  - name: workers
    template:
      spec:
        parallelism: 8
        completions: 8
        template:
          spec:
            containers:
            - name: trainer
              image: registry.example.com/trainer:1
              resources:
                limits: {nvidia.com/gpu: 2}
