"""The codes of findings. Users name them in `lint --ignore`, so they never change. docs/guide/lint.md lists them."""

from enum import StrEnum


class Code(StrEnum):
    """What kind of mistake a finding is."""

    INVALID = "invalid"
    REFERENCE = "reference"
    FEATURE_GATE = "feature-gate"
    API_VERSION = "api-version"
    SELECTOR = "selector"
    CONFIG = "config"
    ADMIN_ACCESS = "admin-access"
    CLAIM_LIMIT = "claim-limit"
    BYPASSES_SCHEDULER = "bypasses-scheduler"
    INVALID_POOL = "invalid-pool"
    UNRENDERED = "unrendered"
    UNREADABLE = "unreadable"
    EMPTY = "empty"
    UNUSED_CLAIM = "unused-claim"
    IGNORED_ANNOTATION = "ignored-annotation"
    UNKNOWN_CLASS = "unknown-class"
    UNKNOWN_FIELD = "unknown-field"
    UNKNOWN_WORKLOAD = "unknown-workload"
    DUPLICATE_KEY = "duplicate-key"
    DUPLICATE_OBJECT = "duplicate-object"
    KUSTOMIZATION = "kustomization"


MEANINGS = {
    Code.INVALID: "The API server would refuse the syntax, a type, a field, a value or a selector.",
    Code.REFERENCE: "A pod names a claim, template or request that the files lack, or a class name looks misspelled.",
    Code.FEATURE_GATE: "The object needs a gate that is off by default in the release.",
    Code.API_VERSION: "The release does not have this API version, or has it off by default.",
    Code.SELECTOR: "A constant in a selector fails on every device.",
    Code.CONFIG: "A driver that --driver names would refuse an opaque config.",
    Code.ADMIN_ACCESS: "The claim's namespace is in the files and lacks the admin access label.",
    Code.CLAIM_LIMIT: "A claim wants more than 32 devices.",
    Code.BYPASSES_SCHEDULER: "A pod has both a node name and claims, so nothing would allocate them.",
    Code.INVALID_POOL: "The slices of a pool repeat a device name, or use counters that the pool lacks.",
    Code.UNRENDERED: "Templates, patches or remote resources cannot be checked until they are rendered.",
    Code.UNREADABLE: "A file or directory cannot be read, or a file is not text.",
    Code.EMPTY: "A file that you named, or standard input, holds no object.",
    Code.UNUSED_CLAIM: "A pod has a claim that no container lists, so no container gets its devices.",
    Code.IGNORED_ANNOTATION: "One of Kueue's topology annotations is on a workload, and not on its pod template.",
    Code.UNKNOWN_CLASS: "The files have device classes, but not the one that a claim names.",
    Code.UNKNOWN_FIELD: "A field is unknown, and may belong to a newer release.",
    Code.UNKNOWN_WORKLOAD: "An object makes pods, but is of a kind that kubedevice cannot expand.",
    Code.DUPLICATE_KEY: "A YAML mapping repeats a key, and the last value counts.",
    Code.DUPLICATE_OBJECT: "Two objects that would be applied together have one kind and name, and differ.",
    Code.KUSTOMIZATION: "The files of a kustomization were checked as they are written, not as it builds them.",
}
