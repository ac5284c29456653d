"""kube-scheduler's shell. Which node and devices a pod gets is decided by `kubedevice.scheduling`, which has no I/O.

`scheduler` has the queue, and takes each pod through a scheduling cycle and a binding cycle. `cache` keeps the
framework's snapshot in step with the informers. `binding` writes the claims, `preemption` deletes victims, `events`
says what became of a pod, and `legacy` negotiates with the drivers of classic DRA.
"""
