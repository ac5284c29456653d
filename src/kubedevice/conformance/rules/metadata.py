"""The rule for device metadata files, which a driver may give to containers."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from posixpath import normpath

from kubedevice.cdi.spec import Mount
from kubedevice.conformance import steps
from kubedevice.conformance.claims import Claim
from kubedevice.conformance.failures import Advice, Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Devices
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.model.device_metadata import DIRECTORY, VERSIONS, DeviceMetadata, container_path, decode_stream

_POD_CLAIM = "in-pod"
_ESCAPE = "../../../../../escaped"


@dra_rule(
    "device-metadata",
    "Device metadata files are at their paths, read-only, true to the claim, and there until it is unprepared",
    "A program that looks its devices up finds no file or the wrong devices, or files pile up on the node",
    Stage.RESTARTS,
)
async def device_metadata(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.wide_claim(harness)
    mounts = (await steps.container_of(harness, await driver.prepared(claim))).mounts
    if not any(PurePosixPath(each.container_path).is_relative_to(DIRECTORY) for each in mounts):
        raise Skip("the driver gives containers no device metadata")
    name, versions = driver.info.name, set[str]()
    for pod_claim in ("", _POD_CLAIM):
        if pod_claim:
            claim = await steps.successor(harness, claim, pod_claim)
        first = dict(_files(harness, name, claim, pod_claim, await driver.prepared(claim), versions))
        if pod_claim:
            harness.kill()
            driver = await harness.dra()
        again = dict(_files(harness, name, claim, pod_claim, await driver.prepared(claim, "again"), versions))
        for path in first.keys() & again.keys():
            if again[path] != first[path] and again[path].metadata.generation <= first[path].metadata.generation:
                raise Broken(f"preparing {claim} again changed {path}, but did not raise its generation")
        await driver.unprepared(claim)
        await _require_gone(harness, [*first, *again], claim)
    if VERSIONS[0] not in versions:
        problem = Broken if harness.tested.configuration.release.requires_metadata_v1beta1 else Advice
        raise problem(f"the files lack {VERSIONS[0]}, which readers expect from Kubernetes 1.37 on")

    claim = await steps.successor(harness, claim, _ESCAPE)
    if (answer := (await driver.prepare(claim)).get(claim.ref.uid)) and not answer.error:
        for each in (await steps.container_of(harness, answer.devices)).mounts:
            if "escaped" in PurePosixPath(each.container_path).parts and not _is_inside(each.container_path):
                raise Advice(f"a claim's annotation {_ESCAPE} has a file mounted at {normpath(each.container_path)}")


def _is_inside(path: str) -> bool:
    return PurePosixPath(normpath(path)).is_relative_to(DIRECTORY)


async def _require_gone(harness: Harness, paths: list[Path], claim: Claim) -> None:
    if not await harness.happens(lambda: not any(map(Path.exists, paths)), harness.timeouts.quiet):
        raise Broken(f"{next(filter(Path.exists, paths), paths[0])} stayed after {claim} was unprepared")


def _files(
    harness: Harness, driver: str, claim: Claim, pod_claim: str, devices: Devices, versions: set[str]
) -> Iterator[tuple[Path, DeviceMetadata]]:
    """Each request's file on the host, as a container that names only that request gets it. Adds to `versions`."""
    for request in dict.fromkeys(each.request for each in claim.results):
        main = request.partition("/")[0]
        own = tuple(each for each in devices if not each.requests or main in each.requests)
        path = container_path(driver, claim.ref.name, pod_claim, request)
        source = _source(steps.require_container(harness, own, f"for the request {main}").mounts, path)
        try:
            if not source.stat().st_mode & 0o004:
                raise Broken(f"{path} cannot be read by every user, so not by a container that is not root")
            found = decode_stream(source.read_bytes())
        except (OSError, ValueError) as error:
            raise Broken(f"{path} cannot be read: {error}") from None
        if not found:
            raise Broken(f"{path} has neither {' nor '.join(VERSIONS)}")
        versions.update(found)
        first, *others = found.values()
        if problem := _untruth(first, driver, claim, pod_claim, request):
            raise Broken(f"{path} has {problem}")
        if any(each != first for each in others):
            raise Broken(f"the versions in {path} differ")
        yield source, first


def _source(mounts: tuple[Mount, ...], path: str) -> Path:
    """The file may be mounted itself, or with a directory above it."""
    covering = [each for each in mounts if PurePosixPath(path).is_relative_to(each.container_path)]
    if not covering:
        others = ", ".join(each.container_path for each in mounts if _is_inside(each.container_path))
        raise Broken(f"the container has no {path}{others and f', only {others}'}")
    mount = max(covering, key=lambda each: len(each.container_path))
    if not {"ro", "rro"} & set(mount.options):
        raise Broken(f"{path} is mounted writable")
    return Path(mount.host_path, PurePosixPath(path).relative_to(mount.container_path))


def _untruth(found: DeviceMetadata, driver: str, claim: Claim, pod_claim: str, request: str) -> str:
    identity, ref = found.metadata, claim.ref
    allocated = {(driver, each.pool, each.device) for each in claim.results if each.request == request}
    listed = {(it.driver, it.pool, it.name) for each in found.requests for it in each.devices}
    for what, given, wanted in (
        ("the claim", (identity.namespace, identity.name, identity.uid), (ref.namespace, ref.name, ref.uid)),
        ("the podClaimName", found.pod_claim_name or "", pod_claim),
        ("the requests", [each.name for each in found.requests], [request]),
        ("the devices", sorted(listed), sorted(allocated)),
    ):
        if given != wanted:
            return f"{what} {given!r}, not {wanted!r}"
    return "" if identity.generation >= 1 else "no generation, which must start at 1"
