"""Reads Kueue's Configuration out of the ConfigMap in which a cluster keeps it."""

from collections.abc import Iterable, Iterator

from kubedevice.manifests.files import SyntaxProblem
from kubedevice.manifests.yaml_documents import load_yaml
from kubedevice.model import codec
from kubedevice.model.meta import Json, Object
from kubedevice.model.problems import InputError

NAMESPACE, NAME = "kueue-system", "kueue-manager-config"
_KEY, _GROUP = "controller_manager_config.yaml", "config.kueue.x-k8s.io/"


def kueue_configurations(config_maps: Iterable[Json]) -> Iterator[Object]:
    """Of those ConfigMaps that hold one, whatever their names. Raises InputError."""
    for raw in config_maps:
        text = raw["data"].get(_KEY) if isinstance(raw.get("data"), dict) else None
        if isinstance(text, str) and _GROUP in text:
            yield _parsed(text)


def _parsed(text: str) -> Object:
    from kubedevice.model.custom.kueue import Configuration

    where = f"{_KEY} in Kueue's ConfigMap"
    try:
        document = next(filter(None, load_yaml(text, lambda *_: None)), None)
    except SyntaxProblem as problem:
        raise InputError(f"{where}, line {problem.line}: {problem}") from None
    found, problems = codec.parse(Configuration, document) if isinstance(document, dict) else (None, [])
    if not found or problems:
        raise InputError(f"{where}: {problems[0] if problems else 'expected a Configuration'}")
    return found
