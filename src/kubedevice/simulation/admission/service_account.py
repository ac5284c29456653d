"""The ServiceAccount plugin, as far as it refuses a pod whose account does not exist."""

from kubedevice.model.core import Pod, ServiceAccount
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.admission.refusal import Refused

DEFAULT = "default"


def validate(pod: Pod, listers: Listers) -> None:
    """Raises Refused. Every namespace has the account `default`, so where that is not known, none of them is."""
    name, namespace = pod.spec.service_account_name or pod.spec.service_account, pod.namespace
    if name and listers.get(ServiceAccount, DEFAULT, namespace) and not listers.get(ServiceAccount, name, namespace):
        message = f'error looking up service account {namespace}/{name}: serviceaccount "{name}" not found'
        raise Refused("missing-service-account", message)
