import asyncio
import base64
import hashlib
import json
from dataclasses import replace

import pytest

from kubedevice.credentials.keyring import Login
from kubedevice.credentials.pods import Pod, PullSecret, ServiceAccount
from kubedevice.credentials.pulling import ImagePolicy
from kubedevice.credentials.records import Access, Records, SecretRef, Verification, find_proof
from kubedevice.credentials.reports import list_records
from kubedevice.model.problems import InputError
from tests.credentials.configs import TOKEN
from tests.credentials.scripts import POD, answer, prints, scripted

IMAGE, PRELOADED = "a.example/x:1", "a.example/team/y:1"
STRANGER = Pod("other", "pod")


def with_secret(name="login", password="sesame"):
    return replace(POD, pull_secrets=(PullSecret(name, f"uid-{name}", (Login("a.example", "user", password),)),))


def decide(policy, pod, image=IMAGE, pull_policy=""):
    return asyncio.run(policy.decide(pod, image, pull_policy))


@pytest.mark.parametrize(
    ("image", "pull_policy", "pulls", "error"),
    [
        (IMAGE, "", [True, False], ""),
        (IMAGE, "Always", [True, True], ""),
        ("a.example/x", "", [True, True], ""),
        (PRELOADED, "Never", [False, False], ""),
        (IMAGE, "Never", [False, False], "ErrImageNeverPull"),
        ("$(id)", "", [False, False], "InvalidImageName"),
    ],
)
def test_pull_policies(image, pull_policy, pulls, error):
    policy = ImagePolicy(preloaded=[PRELOADED])
    decisions = [decide(policy, pod, image, pull_policy) for pod in (with_secret(), STRANGER)]
    assert [(each.pulls, each.error) for each in decisions] == [(each, error) for each in pulls]


@pytest.mark.parametrize(
    ("verification", "pulled_again", "preloaded_pulled"),
    [
        (Verification("NeverVerify"), False, False),
        (Verification(), True, False),
        (Verification("NeverVerifyAllowlistedImages", ("a.example/team/*",)), True, False),
        (Verification("NeverVerifyAllowlistedImages", ("a.example/x", "a.example/tea/*")), False, True),
        (Verification("AlwaysVerify"), True, True),
    ],
)
def test_verification_policies(tmp_path, verification, pulled_again, preloaded_pulled):
    policy = ImagePolicy((), Records(tmp_path), verification, [PRELOADED])
    assert not list(verification.problems())
    assert decide(policy, with_secret()).pulls
    assert [decide(policy, STRANGER, each).pulls for each in (IMAGE, PRELOADED)] == [pulled_again, preloaded_pulled]


@pytest.mark.parametrize("entry", ["nginx", "a.example/x:1", "a.example/x*", "/*", " a.example/*", ""])
def test_bad_entries_of_the_allowlist(entry):
    problems = Verification("NeverVerifyAllowlistedImages", (entry,)).problems()
    assert [each.field for each in problems] == ["preloadedImagesVerificationAllowlist[0]"]


def test_a_record_follows_copied_and_rotated_secrets_through_restarts(tmp_path):
    pods = [with_secret(), with_secret("copy"), with_secret("copy", "rotated"), with_secret("third", "rotated")]
    pulls = [decide(ImagePolicy((), Records(tmp_path)), each).pulls for each in [*pods, with_secret("wrong", "wrong")]]
    assert pulls == [True, False, False, False, True]
    (record,) = tmp_path.glob("pull*/*")
    assert "sesame" not in record.read_text()
    assert decide(ImagePolicy((), Records(tmp_path)), STRANGER).credentials == ()
    assert json.loads(record.read_text())["credentialMapping"] == {
        "a.example/x": {"kubernetesSecrets": None, "nodePodsAccessible": True}
    }


def test_a_full_record_learns_no_more():
    access = Access(tuple(SecretRef("uid", "n", str(each), f"hash-{each}") for each in range(100)))
    assert find_proof(access, [SecretRef("uid", "n", "copy", "hash-1")], None).learned is None
    assert find_proof(access, [SecretRef("uid", "n", "1", "rotated")], None) is None


def test_secrets_come_before_providers_and_an_account_gains_access_for_itself(tmp_path):
    providers = [scripted(tmp_path, "exit 1", name="bad"), scripted(tmp_path, prints(answer()), tokenAttributes=TOKEN)]
    policy = ImagePolicy(providers, Records(tmp_path))
    first = decide(policy, with_secret())
    assert list(map(str, first.credentials)) == [
        "the secret default/login",
        "the provider one for the service account default/red",
    ]
    assert (first.execs, first.warnings) == (2, ("the provider bad gave no credentials: exited with status 1",))
    pods = [POD, replace(POD, name="second"), replace(POD, account=ServiceAccount("red", "made again"))]
    assert [decide(policy, each).pulls for each in pods] == [True, False, True]


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b'{"kind": "ImagePulledRecord"}', b"[" * 100000])
def test_a_corrupt_record_means_verifying_again(tmp_path, content):
    policy = ImagePolicy((), Records(tmp_path))
    decide(policy, POD)
    (record,) = tmp_path.glob("pulled/*")
    record.write_bytes(content)
    assert [each["file"] for each in list_records(tmp_path)["corrupt"]] == [str(record)]
    assert [decide(policy, POD).pulls for _ in range(2)] == [True, False]


def test_a_pull_cut_short_does_not_leave_a_preloaded_image(tmp_path):
    for each in (IMAGE, "a.example/absent:1", "NO IMAGE"):
        Records(tmp_path).write_intent(each)
    policy = ImagePolicy((), Records(tmp_path), preloaded=[IMAGE])
    report = list_records(tmp_path)
    assert ([each["name"] for each in report["images"]], report["pulling"]) == (
        [""],
        ["NO IMAGE", "a.example/absent:1"],
    )
    assert decide(policy, POD, pull_policy="Never").error == "ErrImageNeverPull"


def test_the_hash_is_the_kubelets():
    login = Login("", "person", "<op\xe9n&sesame>", "a@b")
    assert login.hash == "4b24a0457c3bddda12a441ab684678e20b2cd7a1905d4bec654196c05033498a"


def test_secrets_are_read_in_both_formats_and_never_quoted():
    def read(kind, content):
        data = {f".{kind}": base64.b64encode(json.dumps(content).encode()).decode()}
        return PullSecret.from_object({"type": f"kubernetes.io/{kind}", "metadata": {"name": "s"}, "data": data}).logins

    entries = {"a.example": {"auth": base64.b64encode(b"u:p:q").decode().rstrip("=")}}
    assert (
        read("dockercfg", entries) == read("dockerconfigjson", {"auths": entries}) == (Login("a.example", "u", "p:q"),)
    )
    assert read("other", entries) == ()
    with pytest.raises(InputError, match=r"the secret s: \.dockercfg is not") as caught:
        read("dockercfg", {"a.example": "sesame"})
    assert caught.value.__context__ is None


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1"])
def test_a_stored_record_of_each_version_is_read(tmp_path, version):
    (tmp_path / "pulled").mkdir()
    (tmp_path / "pulled" / f"sha256-{hashlib.sha256(b'sha256:1').hexdigest()}").write_text(
        f'{{"kind":"ImagePulledRecord","apiVersion":"kubelet.config.k8s.io/{version}",'
        '"lastUpdatedTime":"2026-01-02T03:04:05Z","imageRef":"sha256:1","credentialMapping":{"a.example/x":'
        '{"kubernetesSecrets":null,"kubernetesServiceAccounts":[{"uid":"2","namespace":"default","name":"red"}]}}}\n'
    )
    (image,) = list_records(tmp_path)["images"]
    assert (image["name"], image["lastUpdatedTime"]) == ("a.example/x", "2026-01-02T03:04:05Z")
    assert image["serviceAccounts"] == [{"namespace": "default", "name": "red", "uid": "2"}]
