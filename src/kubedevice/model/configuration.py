"""Which Kubernetes an answer is for, or the embedded cluster imitates: its release, gates and served versions."""

import enum
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.releases import (
    CONTROL_PLANE_CONTROLLER,
    DEFAULT_RELEASE,
    DRA,
    DRA_PREEMPTION,
    GATE_GROUPS,
    GATES,
    NEWEST_RELEASE,
    RELEASES,
    Gate,
    Release,
)

_TRUTHS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)
_STAGES = ("api/all", "api/ga", "api/beta", "api/alpha")


class ReleaseSource(enum.StrEnum):
    """What named a release."""

    OPTION = "option"
    SERVER = "server"
    NODES = "nodes"
    DEFAULT = "default"
    """Only `lint` has one."""
    NONE = "none"
    """Nothing did. Every feature is then on, and every API version and layout is read."""


@dataclass(frozen=True, slots=True)
class Configuration:
    """A cluster's release, with the gates that are on and the resources that its API serves."""

    release: Release
    gates: frozenset[str]
    """Those that are on."""
    resources: tuple[tuple[str, str], ...]
    """The version and plural of all that is served in resource.k8s.io, best version first."""
    source: ReleaseSource = ReleaseSource.OPTION

    @property
    def is_named(self) -> bool:
        """Whether it stands for one release, and so refuses what that release does."""
        return self.source is not ReleaseSource.NONE

    def enables(self, gate: Gate) -> bool:
        return gate.name in self.gates

    def gates_off(self) -> tuple[Gate, ...]:
        """Those whose features the cluster lacks, also because its release has not got them."""
        return self.release.gates_without(self.gates)

    def changed_gates(self) -> dict[str, bool]:
        """Those that are not as they are by default, which is on unless a release is named."""
        default = self.release.enables if self.is_named else UNNAMED.enables
        return {each.name: self.enables(each) for each in GATES if self.enables(each) != default(each)}

    def is_on(self, gate_name: str) -> bool:
        return gate_name in self.gates

    def serves(self, plural: str) -> bool:
        """Whether any version of resource.k8s.io has that resource."""
        return any(each == plural for _, each in self.resources)


def configure(release: Release, feature_gates: str = "", runtime_config: str = "") -> Configuration:
    """Works out a configuration from kube-apiserver's `--feature-gates` and `--runtime-config`. Raises InputError.

    Before 1.34, DRA and its versions are on unless the options say otherwise.
    """
    if not release.can_be_embedded:
        oldest = next(each for each in RELEASES.values() if each.can_be_embedded)
        raise InputError(f"the embedded cluster cannot be Kubernetes {release}; use {oldest} or a later release")
    if parse_gates(feature_gates).get(DRA_PREEMPTION.name):
        raise InputError(f"--feature-gates: the embedded cluster does not have {DRA_PREEMPTION.name}")
    return configuration_of(release, feature_gates, runtime_config)


def configuration_of(
    release: Release, feature_gates: str = "", runtime_config: str = "", assumed: Collection[Gate] = (DRA,)
) -> Configuration:
    """The same for any release. The `assumed` gates are on unless the options say otherwise. Raises InputError."""
    known = {gate.name: gate for gate in GATES if release.has(gate)}
    chosen = _checked(parse_gates(feature_gates), known, release)
    for name in chosen:
        if name in known and not chosen[name] and release.locks(known[name]):
            raise InputError(f"--feature-gates: {name} cannot be turned off in Kubernetes {release}")
    switched = release.resolve(GATES, {DRA.name: True} | chosen if DRA in assumed else chosen)
    state = {name: release.enables(gate) for name, gate in known.items()}
    for gate in filter(release.has, assumed):
        if all(switched.get(each.name, True) for each in gate.with_needs()):
            state |= {each.name: True for each in gate.with_needs() if release.has(each)}
    state |= switched
    for name, gate in known.items():
        is_checked = state[name] and (release.checks_gate_dependencies or gate is CONTROL_PLANE_CONTROLLER)
        if is_checked and (off := [each.name for each in gate.needs if state.get(each.name) is False]):
            raise InputError(f"--feature-gates: {name} needs {' and '.join(off)}")
    return Configuration(release, frozenset(filter(state.get, known)), _resources(release, runtime_config))


def unnamed(feature_gates: str) -> Configuration:
    """`UNNAMED` without the gates that are turned off, nor those that need them. Raises InputError."""
    known = {gate.name: gate for gate in GATES if UNNAMED.enables(gate)}
    switched = NEWEST_RELEASE.resolve(GATES, _checked(parse_gates(feature_gates), known, None))
    on = (name for name, gate in known.items() if all(switched.get(each.name, True) for each in gate.with_needs()))
    return replace(UNNAMED, gates=frozenset(on))


def parse_gates(text: str) -> dict[str, bool]:
    """The switches in the value of `--feature-gates`. Raises InputError."""
    return dict(_switches("--feature-gates", text, bare_is_on=False))


def _checked(chosen: dict[str, bool], known: Collection[str], release: Release | None) -> dict[str, bool]:
    for name in chosen:
        if name not in (*known, *GATE_GROUPS):
            raise InputError(f"--feature-gates: {quoted(name)} {_why_unknown(name, known, release)}")
    return chosen


def _why_unknown(name: str, known: Collection[str], release: Release | None) -> str:
    of = f"Kubernetes {release}" if release else "an unnamed release"
    if gate := next((each for each in GATES if each.name == name), None):
        return f"is not a gate of {of}, but of 1.{min(gate.stages)}; name the release with --release"
    advice = f"; leave it out unless it bears on scheduling or devices. We model {', '.join(sorted(known))}"
    return f"is not a gate that we model in {of}{did_you_mean(name, known) or advice}"


def _resources(release: Release, text: str) -> tuple[tuple[str, str], ...]:
    chosen = dict(_switches("--runtime-config", text, bare_is_on=True))
    existing = [(version, plural) for version, plurals in release.resources.items() for plural in plurals]
    known = {key for each in existing for key in _keys(*each)} | set(_STAGES)
    for key in chosen:
        if key not in known:
            versions = ", ".join(f"{RESOURCE_GROUP}/{each}" for each in release.resources)
            hint = f"; it takes {versions}, each alone or with /<resource>, and {', '.join(_STAGES)}"
            raise InputError(f"--runtime-config: {quoted(key)} cannot be switched in our Kubernetes {release}{hint}")

    def is_served(version: str, plural: str) -> bool:
        by_default = version == "v1" or "v1" not in release.resources
        return next((chosen[key] for key in _keys(version, plural) if key in chosen), by_default)

    return tuple(each for each in existing if is_served(*each))


def _keys(version: str, plural: str) -> tuple[str, ...]:
    """The entries of a runtime config that bear on a resource, the most specific first."""
    stage = "alpha" if "alpha" in version else "beta" if "beta" in version else "ga"
    return f"{RESOURCE_GROUP}/{version}/{plural}", f"{RESOURCE_GROUP}/{version}", f"api/{stage}", "api/all"


def _switches(option: str, text: str, bare_is_on: bool) -> Iterator[tuple[str, bool]]:
    for entry in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in entry.partition("="))
        truth = _TRUTHS.get(value.lower() or ("true" if bare_is_on else ""))
        if truth is None:
            raise InputError(f"{option}: {quoted(entry.strip())} must end in =true or =false")
        yield name, truth


DEFAULT = Configuration(
    DEFAULT_RELEASE,
    frozenset(gate.name for gate in GATES if None not in gate.stages.values() and gate is not DRA_PREEMPTION),
    _resources(DEFAULT_RELEASE, "api/all"),
    ReleaseSource.NONE,
)
"""What the embedded API server is unless a release is named: every version of 1.34, and every feature."""
UNNAMED = Configuration(NEWEST_RELEASE, DEFAULT.gates, _resources(NEWEST_RELEASE, "api/all"), ReleaseSource.NONE)
"""What decides a verdict unless a release is named: the newest rules, and every feature."""
