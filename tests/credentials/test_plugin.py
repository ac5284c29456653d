import asyncio
import base64
from dataclasses import replace
from pathlib import Path

import pytest

from kubedevice.credentials.images import parse_image
from kubedevice.credentials.pods import ServiceAccount
from tests.credentials.configs import OPTIONAL, PROTOCOL, REQUIRED, TOKEN
from tests.credentials.scripts import PASSWORD, POD, answer, consult, prints, requests, scripted
from tests.support.waiting import eventually, eventually_sync


def test_the_request_has_the_token_and_the_listed_annotations(tmp_path):
    async def token(audience):
        return f"for-{audience}"

    attributes = TOKEN | {REQUIRED: ["a"], OPTIONAL: ["b", "c"]}
    script = 'echo "$1|$2|$A" >seen\n' + prints(answer())
    env = [{"name": "A", "value": "first"}, {"name": "A", "value": "last"}]
    provider = scripted(tmp_path, script, tokenAttributes=attributes, args=["$(id) x", ";"], env=env)
    pod = replace(POD, account=ServiceAccount("red", "2", {"a": "", "b": "1", "d": "2"}, token))
    assert consult(provider, "a.example/x:1", pod).answer.logins[0].password == PASSWORD
    assert (tmp_path / "seen").read_text() == "$(id) x|;|last\n"
    assert requests(tmp_path) == [
        {
            "apiVersion": f"{PROTOCOL}/v1",
            "kind": "CredentialProviderRequest",
            "image": "a.example/x",
            "serviceAccountToken": "for-registry",
            "serviceAccountAnnotations": {"a": "", "b": "1"},
        }
    ]


@pytest.mark.parametrize(
    ("attributes", "account", "why"),
    [
        ({}, None, "it requires a service account, and the pod has none"),
        ({REQUIRED: ["a"]}, POD.account, "the service account red lacks the annotation a"),
        ({"requireServiceAccount": False}, None, ""),
    ],
)
def test_a_provider_is_skipped_for_what_the_pod_lacks(tmp_path, attributes, account, why):
    provider = scripted(tmp_path, prints(answer()), tokenAttributes=TOKEN | attributes)
    asked = consult(provider, pod=replace(POD, account=account))
    assert (asked.answer.failure, asked.for_account, len(requests(tmp_path))) == (why, False, not why)


@pytest.mark.parametrize(
    ("fields", "ran"),
    [
        ({"cacheKeyType": "Image"}, [1, 0, 1, 1, 1]),
        ({"cacheKeyType": "Registry"}, [1, 0, 0, 1, 1]),
        ({"cacheKeyType": "Global"}, [1, 0, 0, 0, 1]),
        ({"cacheKeyType": "Global", "cacheDuration": "2m"}, [1, 0, 0, 0, 0]),
        ({"cacheKeyType": "Global", "cacheDuration": "0s"}, [1, 1, 1, 1, 1]),
        ({"cacheKeyType": "Other"}, [1, 1, 1, 1, 1]),
    ],
)
def test_the_cache(tmp_path, fields, ran):
    now, seen = [0], []
    provider = scripted(tmp_path, prints(answer(**fields)), {"clock": lambda: now[0]})
    for now[0], image in enumerate(["a.example/x:1", "a.example/x:2", "a.example/y", "b.example/x"]):
        seen.append(consult(provider, image).ran)
    now[0] = 61
    assert [*seen, consult(provider).ran] == ran
    assert len(requests(tmp_path)) == sum(ran)


@pytest.mark.parametrize(("cache_type", "ran"), [("Token", [1, 0, 1, 1, 1]), ("ServiceAccount", [1, 0, 0, 1, 1])])
def test_an_answer_for_one_account_serves_no_other(tmp_path, cache_type, ran):
    attributes = TOKEN | {"cacheType": cache_type, OPTIONAL: ["a"]}
    provider = scripted(tmp_path, prints(answer(cacheKeyType="Global")), tokenAttributes=attributes)
    accounts = (ServiceAccount("red", "made again"), ServiceAccount("red", "2", {"a": "1"}))
    pods = [POD, POD, replace(POD, name="other"), *(replace(POD, account=each) for each in accounts)]
    assert [consult(provider, pod=each).ran for each in pods] == ran


def test_concurrent_requests_share_a_run_that_outlives_the_first_of_them(tmp_path):
    provider = scripted(tmp_path, "until [ -e go ]; do sleep 0.01; done\n" + prints(answer(cacheDuration="0s")))

    async def main():
        first, *others = (asyncio.create_task(provider.consult(parse_image("a.example/x"), POD)) for _ in range(4))
        await eventually(lambda: requests(tmp_path))
        first.cancel()
        (tmp_path / "go").touch()
        return await asyncio.gather(*others)

    assert [len(each.answer.logins) for each in asyncio.run(main())] == [1, 1, 1]
    assert len(requests(tmp_path)) == 1


FAULTS = {
    "a crash": (prints(answer()) + "kill -SEGV $$", "was ended by SIGSEGV"),
    "a failure": (prints(answer()) + "exit 3", "exited with status 3"),
    "a flood": (prints(answer()) + "seq 1000000000 2000000000", "more than 1 MiB to standard output"),
    "a flood of errors": (prints(answer()) + "head -c 2000000 /dev/zero >&2", "more than 1 MiB to standard error"),
    "another version": (prints(answer(apiVersion=f"{PROTOCOL}/v1beta1")), f"is in version {PROTOCOL}/v1beta1"),
    "the password as version": (prints(answer(apiVersion=PASSWORD, auth={})), "has another apiVersion"),
    "another kind": (prints(answer(kind="Status")), "must have the kind"),
    "an unknown key": (prints(answer(cacheKey="x")), 'unknown key "cacheKey"; did you mean "cacheKeyType"?'),
    "a key twice": (prints(answer().replace('"auth"', '"auth": {}, "auth"')), "repeats a key"),
    "a bad duration": (prints(answer(cacheDuration=60)), "bad cacheDuration"),
    "a bare entry": (prints(answer(auth={"a": PASSWORD})), "an object as each entry"),
    "half an answer": (prints(answer()[:-3]), "is not JSON"),
    "only the password": (prints(PASSWORD), "is not JSON"),
    "deep nesting": (prints(answer()[:-1] + ', "x":' + "[" * 20000), "nested too deeply"),
}


@pytest.mark.parametrize(("script", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_no_credentials_and_a_message_without_secrets(tmp_path, script, cause):
    basic = base64.b64encode(f"user:{PASSWORD}".encode()).decode()
    echoes = prints(f"trouble with {PASSWORD} and {basic} ", to=2) + 'echo "$request $MY_KEY" >&2\n'
    provider = scripted(
        tmp_path, echoes + script, tokenAttributes=TOKEN, env=[{"name": "MY_KEY", "value": "swordfish"}]
    )
    asked = consult(provider)
    assert not asked.answer.logins
    assert cause in asked.complaint
    assert "standard error:\ntrouble with" in asked.complaint
    assert len(asked.complaint) < 2500
    for secret in ("ses/ame", basic, "swordfish", *requests(tmp_path)[0]["serviceAccountToken"].split(".")):
        assert secret not in asked.complaint + repr(asked) + repr(provider.config)


@pytest.mark.parametrize(("cache_type", "logins"), [("Token", 1), ("ServiceAccount", 0)])
def test_the_token_as_password_needs_the_cache_type_token(tmp_path, cache_type, logins):
    async def token(_):
        return PASSWORD

    provider = scripted(tmp_path, prints(answer()), tokenAttributes=TOKEN | {"cacheType": cache_type})
    assert len(consult(provider, pod=replace(POD, account=ServiceAccount("red", token=token))).answer.logins) == logins


CHILDREN = "sleep 60 & echo $! >>pids; setsid sleep 60 & echo $! $$ >>pids; echo stuck >&2\n"


def assert_all_ended(tmp_path):
    def is_alive(pid):
        try:
            return " Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 3
    eventually_sync(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize(("ending", "cause"), [("wait", "did not finish within 1 s"), ("", "held its output open")])
def test_a_provider_that_hangs_is_ended_with_its_children(tmp_path, ending, cause):
    asked = consult(scripted(tmp_path, CHILDREN + prints(answer()) + ending, {"timeout": 1}))
    assert (cause in asked.answer.failure, asked.answer.stderr, asked.answer.logins) == (True, "stuck", ())
    assert_all_ended(tmp_path)


def test_a_provider_is_ended_when_nobody_waits_for_it(tmp_path):
    provider = scripted(tmp_path, CHILDREN + "touch ready; wait")

    async def main():
        task = asyncio.create_task(provider.consult(parse_image("a.example/x"), POD))
        await eventually((tmp_path / "ready").exists)
        task.cancel()
        await asyncio.wait([task])
        assert_all_ended(tmp_path)

    asyncio.run(main())


def test_a_script_without_an_interpreter_is_not_given_to_a_shell(tmp_path):
    provider = scripted(tmp_path, "")
    (tmp_path / "one").write_text(prints(answer()))
    assert consult(provider).answer.failure.endswith("a script needs a #! line")


def test_a_script_with_windows_line_ends_gets_a_hint(tmp_path):
    provider = scripted(tmp_path, "")
    (tmp_path / "one").write_bytes(b"#!/bin/sh\r\n")
    assert "CRLF" in consult(provider).answer.failure
