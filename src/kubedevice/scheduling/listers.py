"""The other objects that admission and the plugins consult, such as namespaces, services and volumes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar, cast

from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object
from kubedevice.model.phrases import some
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict

T = TypeVar("T", bound=Object)


class Listers:
    """Objects by kind, namespace and name, and what it means that one is absent."""

    def __init__(
        self,
        objects: Iterable[Object] = (),
        listed: Collection[type[Object]] | None = None,
        has_nodes: bool = True,
        unlisted: Mapping[tuple[str, str], str] | None = None,
    ) -> None:
        """`listed` are the kinds of which these are all that the cluster has. None stands for every kind.

        Unless the input `has_nodes`, it describes no cluster at all, and whatever it lacks is assumed.
        `unlisted` is given for a live cluster or a dump, all of whose custom kinds are known but for those lists.
        It says by resource and namespace why each was not read.
        """
        self._objects: dict[type[Object], dict[str, dict[str, Object]]] = defaultdict(lambda: defaultdict(dict))
        for each in objects:
            self._objects[type(each)][each.namespace][each.name] = each
        self._listed = None if listed is None else {*listed, *self._objects}
        self._has_nodes, self._unlisted = has_nodes, unlisted
        self.assumed: dict[str, None] = {}
        """The objects that were asked for and taken to exist, each as its kind and name."""

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        return cast("T | None", self._objects[kind][namespace].get(name))

    def list(self, kind: type[T], namespace: str | None = None) -> list[T]:
        """Those in one namespace, or in all."""
        if not self._objects[kind]:
            return []
        groups = self._objects[kind].values() if namespace is None else [self._objects[kind][namespace]]
        return cast("list[T]", [each for group in groups for each in group.values()])

    def put(self, kind: type[Object], name: str, namespace: str, obj: Object | None) -> None:
        """Stores or removes one. `Snapshot.update` does it so that it can be undone."""
        if obj:
            self._objects[kind][namespace][name] = obj
        else:
            self._objects[kind][namespace].pop(name, None)

    def warnings(self) -> Iterator[str]:
        if self.assumed:
            yield f"the input lacks the {some(list(self.assumed))}: assuming that nothing in it stops a pod"

    def why_unlisted(self, kind: type[CustomObject], namespace: str = "") -> str:
        """Why a cluster's objects of a custom kind are unknown in that namespace, or in some. Empty for mere files."""
        unlisted, resource = self._unlisted or {}, kind_of(kind).resource
        return unlisted.get((resource, namespace if kind_of(kind).namespaced else ""), "")

    def has_all(self, kind: type[Object], namespace: str = "") -> bool:
        """Whether an object of that kind that is not here does not exist. A custom kind may be known by namespace."""
        if self._unlisted is not None and issubclass(kind, CustomObject):
            return not self.why_unlisted(kind, namespace)
        return self._listed is None or kind in self._listed

    def absent(self, kind: type[Object], name: str, code: str, message: str, namespace: str = "") -> Outcome | None:
        """The outcome for a pod that names an object which is not here, or None if that is assumed to exist.

        `code` and `message` say why the cluster refuses such a pod.
        """
        if self.has_all(kind, namespace):
            return Outcome(Verdict.DOES_NOT_FIT, message, code=code)
        if issubclass(kind, CustomObject) and (hidden := self.why_unlisted(kind, namespace)):
            return Outcome(
                Verdict.UNDECIDED, f'we cannot see the {kind.__name__} "{name}": {hidden}', code="permission"
            )
        if self._has_nodes:
            message = f'the input lacks the {kind.__name__} "{name}"; add it, or use --live'
            return Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)
        self.assumed[f"{kind.__name__} {name}"] = None
        return None
