"""Each rule against a driver with just that defect, and all rules against the same driver without any."""

import pytest

from kubedevice.conformance.harness import Api
from kubedevice.conformance.rule import Stage
from kubedevice.conformance.rules import RULES
from tests.conformance.running import STEP, judge, planted

# Rule, defect, outcome, and a part of the message.
DEFECTS = [
    ("registration-socket", "has a long socket name", "fail", "with POD_UID set, the driver exited"),
    ("registration-socket", "hides its socket", "fail", "start with a dot"),
    ("get-info-in-time", "blocks while preparing", "fail", "no answer within 1 s"),
    ("plugin-info", "has a relative endpoint", "fail", "not an absolute path"),
    ("plugin-info", "has two names", "fail", "its slices name 'planted.example.com'"),
    ("advertised-services", "advertises too much", "fail", "v1beta1.DRAPlugin is advertised, but not served"),
    ("advertised-services", "lists the old version first", "warn", "listed before v1.DRAPlugin"),
    ("kubelet-restart", "exits when refused", "fail", "exited with status 1"),
    ("stale-sockets", "cannot rebind", "fail", "exited with status 1"),
    ("shutdown-sockets", "removes all sockets", "fail", "took its successor's"),
    ("shutdown-sockets", "leaves its socket", "fail", "still there after SIGTERM"),
    ("any-authority", "is strict about the authority", "fail", "UNAVAILABLE"),
    ("publishes-devices", "publishes once", "fail", "not back"),
    ("one-answer-per-claim", "answers one", "fail", "no entry for claim-3, claim-4"),
    ("per-claim-errors", "fails the whole call", "warn", "the whole call failed"),
    ("replaced-claim", "ignores the uid", "fail", "a uid that is not its own"),
    ("own-results-only", "takes others' results", "fail", "with a device of stranger.example.net failed"),
    ("devices-match", "names no pool", "fail", "of the pool '' is not allocated"),
    ("request-names", "keeps the subrequest", "fail", "goes to ['last/any']"),
    ("prepare-repeatable", "answers nothing twice", "fail", "the answer was empty"),
    ("prepare-in-time", "stays busy when cancelled", "fail", "after a cancelled call"),
    ("overlapping-calls", "races", "fail", "in calls that overlapped"),
    ("exclusive-devices", "gives a device twice", "warn", "while claim-2 held it"),
    ("unprepare-repeatable", "refuses unknown claims", "fail", "that was never prepared failed"),
    ("unprepare-without-claim", "reads the claim to unprepare", "fail", "after its deletion failed"),
    ("cdi-ids-resolve", "writes no CDI", "fail", "unresolvable CDI devices"),
    ("cdi-files-valid", "writes invalid CDI", "fail", "colour"),
    ("cdi-files-valid", "writes CDI in place", "fail", "written in place"),
    ("cdi-files-valid", "claims a new CDI", "warn", "claims version 1.0.0"),
    ("cdi-names-unique", "shares the first ID", "fail", "put shared IDs last"),
    ("cdi-names-unique", "reuses CDI names", "fail", "is defined in"),
    ("failed-prepare", "leaks on failure", "fail", "the device is taken"),
    ("unprepare-own-files", "removes all CDI", "fail", "unresolvable CDI devices"),
    ("unprepare-own-files", "removes no CDI", "fail", "stayed after"),
    (
        "device-metadata",
        "ignores templates",
        "fail",
        "has no /var/run/kubernetes.io/dra-device-attributes/resourceclaimt",
    ),
    ("device-metadata", "mounts metadata writable", "fail", "mounted writable"),
    ("device-metadata", "drops the alternative", "fail", "the requests ['last'], not ['last/any']"),
    ("device-metadata", "changes metadata quietly", "fail", "did not raise its generation"),
    ("device-metadata", "leaves metadata", "fail", "stayed after"),
    ("device-metadata", "trusts the annotation", "warn", "mounted at /escaped/"),
    ("cdi-after-reboot", "writes CDI once", "fail", "unresolvable CDI devices"),
    ("cdi-after-reboot", "reads the kernel's boot id", "skip", "--standard-paths"),
    ("setup-after-reboot", "sets up once", "fail", "did not make"),
    ("remembers-claims", "forgets claims", "fail", "unlike an ordinary unprepare"),
    ("crash-while-writing", "writes state in place", "fail", "exited with status 1"),
    ("shutdown-keeps-claims", "cleans up on shutdown", "fail", "once the driver has stopped"),
    ("instances-share-state", "reads its state once", "fail", "on the other instance"),
    ("health-resent", "reports health once", "fail", "no second report"),
    ("health-resent", "omits health", "fail", "leaves out node-1/dev-0"),
    ("health-reopens", "leaks health streams", "fail", "no worker is left"),
    ("nri-pod-starts", "refuses its own pods", "fail", "failed CreateContainer: it will not"),
    ("nri-in-time", "is late", "fail", "no answer within 2 s"),
    ("nri-gives-back", "keeps the CPUs", "fail", "still kept off the claim's CPUs"),
    ("nri-other-pods", "refuses other pods", "fail", "the pod pod-2 cannot start"),
    ("nri-other-pods", "overlooks later pods", "fail", "has nothing from the driver, where it usually has 7 CPUs"),
    ("nri-repeatable", "creates a container once", "fail", "when its container restarts"),
    ("nri-stop-without-start", "refuses unknown sandboxes", "fail", "no such sandbox"),
    ("nri-kill-while-starting", "cannot finish a start", "fail", "after a kill during RunPodSandbox"),
    ("nri-driver-restart", "forgets who is pinned", "fail", "has 8 CPUs, where it usually has 1 CPU"),
    ("nri-driver-away", "has no guard", "fail", "a pod started while the driver was away"),
    ("nri-driver-restart", "never catches up", "fail", "if it started while the driver was away"),
    ("nri-runtime-restart", "connects once", "fail", "did not connect to NRI"),
    ("nri-off", "prepares without NRI", "fail", "was prepared though"),
    ("serves-before-register", "registers before serving", "fail", "nothing listened"),
    ("register-request", "has no domain", "fail", "must be domain/name"),
    ("register-request", "registers a path", "fail", "is a path"),
    ("registers-again", "registers once", "fail", "did not register"),
    ("registers-again", "exits without a kubelet", "warn", "instead of waiting"),
    ("registers-again", "uses the plugin watcher", "skip", "plugin watcher"),
    ("lists-devices", "ends the stream", "fail", "did not stay open"),
    ("lists-devices", "lists one by one", "fail", "no device in common"),
    ("device-ids", "has random IDs", "fail", "no longer lists"),
    ("device-ids", "misspells health", "fail", "'healthy'"),
    ("device-ids", "has long IDs", "warn", "longer than 63"),
    ("list-size", "has a huge list", "fail", "too large"),
    ("allocate-repeatable", "allocates once", "fail", "already allocated"),
    ("allocate-unknown-id", "allocates anything", "warn", "allocated the device no-such-device"),
    ("allocate-unknown-id", "dies of an unknown ID", "fail", "exited with status 2"),
    ("allocation-after-reboot", "sets up in Allocate", "fail", "after a reboot"),
    ("advertised-options", "ignores must-include", "fail", "including ['dev-3']"),
    ("advertised-options", "pre-starts once", "fail", "already started"),
]
# The same, for a release.
LATER_DEFECTS = [
    (37, "device-metadata", "has only alpha metadata", "fail", "lack metadata.resource.k8s.io/v1beta1"),
    (36, "share-ids", "makes share IDs up", "fail", "the share ID made-up"),
    (36, "share-ids", "has share IDs", "pass", ""),
    (36, "share-ids", "omits share IDs", "warn", "has no share ID"),
    (36, "health-messages", "has long health messages", "warn", "2000 bytes"),
    (36, "health-resent", "has only health v1", "fail", "none came on v1alpha1.DRAResourceHealth"),
    (37, "health-resent", "has only health v1", "pass", ""),
    (35, "health-resent", "has a short health timeout", "fail", "no second report within 1 s"),
    (35, "health-resent", "has a long health timeout", "pass", "timeout is 600 s"),
    (38, "advertised-services", "speaks only alpha", "fail", "Kubernetes 1.38 refuses it"),
]
CASES = [(None, *each) for each in DEFECTS] + LATER_DEFECTS
# These show only when a wait runs out.
SILENT = {
    "hides its socket",
    "has a relative endpoint",
    "has two names",
    "publishes once",
    "stays busy when cancelled",
    "registers before serving",
    "registers once",
    "has random IDs",
    "sets up in Allocate",
    "keeps the CPUs",
    "overlooks later pods",
    "forgets who is pinned",
    "never catches up",
    "connects once",
}


def api_of(rule):
    if rule.startswith("nri-"):
        return "nri"
    if RULES[rule].stage is Stage.CONTROLLER:
        return "controller"
    return "dra" if RULES[rule].api is Api.DRA else "plugin"


@pytest.mark.parametrize(("release", "rule", "defect", "outcome", "words"), CASES, ids=[each[2] for each in CASES])
def test_a_planted_defect_is_found(release, rule, defect, outcome, words):
    [result] = judge(planted(api_of(rule), defect), [rule], 1.5 if defect in SILENT else STEP, release).values()
    assert (result.rule.name, result.outcome) == (rule, outcome), result
    assert words in result.summary
    assert result.calls or outcome in ("skip", "pass")


def test_every_rule_has_a_defect():
    assert {rule for _, rule, _, outcome, _ in CASES if outcome == ("warn" if RULES[rule].is_advice else "fail")} == {
        each
        for each in RULES
        if api_of(each) != "controller"  # those are in test_controller.py
    }


@pytest.mark.parametrize("api", ["dra", "plugin"])
def test_without_a_defect_every_rule_of_the_api_passes(api):
    outcomes = {
        name: (each.outcome, each.summary * (each.outcome != "pass"))
        for name, each in judge(planted(api), RULES, release=37).items()
    }
    other = "the device plugin API" if api == "dra" else "DRA"
    skipped = "skip", f"the driver does not register for {other}"
    for name in (each for each in RULES if api == "dra" and api_of(each) == "nri"):
        assert outcomes.pop(name) == ("skip", "the driver does not use NRI, or needs the placeholder {nri} to find it")
    for name in (each for each in RULES if api_of(each) == "controller"):
        assert outcomes.pop(name) == ("skip", "the driver has no Controller")
    if api == "dra":  # `exclusive-devices` needs devices that are not shared
        assert outcomes.pop("share-ids") == ("skip", "the claims got no share of a device")
    assert outcomes == {name: ("pass", "") if api_of(name) == api else skipped for name in outcomes}


def test_without_a_defect_every_nri_rule_passes():
    results = judge(planted("nri"), [each for each in RULES if api_of(each) == "nri"])
    assert {name: each.summary for name, each in results.items() if each.outcome != "pass"} == {}
    assert results["nri-pod-starts"].summary == "a pod with a claim starts, and has 1 CPU"
