import json
import os
import sys

import pytest
import yaml
from click.testing import CliRunner

from kubedevice.cli import credentials
from kubedevice.credentials.records import EVERY_POD, Access, Records, SecretRef, ServiceAccountRef
from kubedevice.model.problems import InputError
from tests.credentials.configs import REQUIRED, TOKEN, config, provider
from tests.credentials.scripts import PASSWORD, answer, install, prints, requests
from tests.support.command import EXAMPLES


def invoke(*arguments, stdin=None):
    done = CliRunner().invoke(
        credentials, list(map(str, arguments)), stdin, standalone_mode=False, catch_exceptions=False
    )
    return done.return_value, done.stdout


def flags(directory, script, **changes):
    install(directory, script)
    (directory / "config.yaml").write_text(config(provider(**changes)))
    return "--config", directory / "config.yaml", "--bin-dir", directory


def test_the_example_as_a_user_runs_it(shell):
    shell.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    given = ("--config", EXAMPLES / "team-login.yaml", "--bin-dir", EXAMPLES)
    done = shell("credentials", "get", "registry.example.com/team/model:1", *given)
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "team-login.py: matches registry.example.com",
        "  answered registry.example.com (username team, password ***)",
        "  cached for 10m (the config's default) by registry registry.example.com, for every pod",
        "registry.example.com/team/model would be pulled with:",
        "  1. team-login.py: registry.example.com (username team, password ***)",
    ]


def test_arguments_are_utf_8_in_any_locale(shell, tmp_path):
    shell.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    given = flags(tmp_path, 'echo "$1$A" >seen', args=["\xe9"], env=[{"name": "A", "value": "\u4e2d"}])
    assert "its answer is empty" in shell("credentials", "get", "a.example/x", *given).stdout
    assert (tmp_path / "seen").read_bytes() == "\xe9\u4e2d\n".encode()


def test_get_says_why_nothing_matches(tmp_path):
    assert invoke("get", "a.example:5000/x", *flags(tmp_path, "")) == (
        1,
        "one: does not match\n  a.example: the image has port 5000 and the pattern has no port\n"
        "no provider matches a.example:5000/x\n",
    )
    assert not requests(tmp_path)


@pytest.mark.parametrize("output", ["text", "json", "yaml"])
def test_secrets_are_shown_only_on_request(tmp_path, output):
    auth = {
        "a.example": {"username": "the-token", "password": PASSWORD},
        "*.example": {"username": "ses/ame as user"},
        f"b.example/{PASSWORD}": {"username": "\x1b[2J\ud800", "password": "x"},
    }
    given = flags(tmp_path, prints(answer(auth=auth)) + prints(f"{PASSWORD} the-token", to=2), tokenAttributes=TOKEN)
    command = ("get", "a.example/x", *given, "--token-file", "-", "-o", output)
    status, text = invoke(*command, stdin="the-token\r\n".encode("utf-16"))
    assert (status, requests(tmp_path)[0]["serviceAccountToken"]) == (0, "the-token")
    assert not any(each in text for each in ("ses/ame", "the-token", "\x1b"))
    assert "ses/ame" in invoke(*command, "--show-secrets", stdin="the-token")[1]


def test_get_passes_annotations_and_tells_the_caching(tmp_path):
    given = flags(tmp_path, prints(answer(cacheDuration="90s")), tokenAttributes=TOKEN | {REQUIRED: ["team"]})
    status, text = invoke("get", "a.example/x", *given)
    assert (status, "skipped: the service account default lacks the annotation team" in text) == (1, True)
    status, text = invoke("get", "a.example/x", *given, "--annotation", "team=a=b", "-o", "yaml")
    assert (status, requests(tmp_path)[0]["serviceAccountAnnotations"]) == (0, {"team": "a=b"})
    cache = {"keyType": "Image", "key": "a.example/x", "duration": "1m30s", "isDefaultDuration": False, "per": "Token"}
    assert yaml.safe_load(text)["providers"][0]["cache"] == cache


@pytest.mark.parametrize(
    ("script", "changes", "status", "said"),
    [
        (prints(answer()), {"tokenAttributes": TOKEN | {REQUIRED: ["team"]}}, 0, "ok    one  a.example/sample\nthe"),
        (prints(answer(auth={"b.example": {}})), {}, 0, "warning: none of its auth keys matches"),
        (prints(answer()) + prints(PASSWORD, to=2), {}, 0, "warning: it writes a secret to standard error"),
        ("echo broken >&2; exit 1", {}, 1, "FAIL  one  a.example/sample\n    exited with status 1\n    | broken\n"),
        ("", {"matchImages": ["a.example/*"]}, 1, "was not run"),
        ("", {"defaultCacheDuration": "1d"}, 1, "config.yaml:8: providers[0].defaultCacheDuration: Invalid"),
    ],
)
def test_check(tmp_path, script, changes, status, said):
    given = flags(tmp_path, script, **changes)
    done = invoke("check", *given)
    assert done[0] == status
    assert said in done[1]
    assert json.loads(invoke("check", *given, "-o", "json")[1])["passed"] == (not status)


def test_bad_input(tmp_path):
    for arguments, said in (
        (("get", "a.example/x", *flags(tmp_path, "", name="absent")), "there is no file"),
        (("check", "--config", tmp_path / "absent", "--bin-dir", tmp_path), "cannot read"),
        (("check", "--config", tmp_path, "--bin-dir", tmp_path / "absent"), "does not exist"),
        (("records", tmp_path), "holds no pull records"),
    ):
        with pytest.raises(InputError, match=said):
            invoke(*arguments)


def test_records(tmp_path):
    records = Records(tmp_path / "image_manager")
    records.grant("sha256:1", "a.example/open", EVERY_POD)
    records.grant(
        "sha256:2", "a.example/x", Access((SecretRef("1", "n", "s", "hash"),), (ServiceAccountRef("2", "n", "a"),))
    )
    records.write_intent("a.example/y:1")
    assert invoke("records", tmp_path) == (
        0,
        "a.example/open  sha256:1\n  every pod on the node\n"
        "a.example/x  sha256:2\n  pods with the secret n/s\n  pods with the service account n/a\n"
        "a.example/y:1  is being pulled, or its pull was cut short\n",
    )
    (tmp_path / "image_manager/pulled/sha256-0").write_text("{")
    status, text = invoke("records", tmp_path / "image_manager/pulled", "-o", "json")
    assert (status, len(json.loads(text)["corrupt"]), "hash" in text) == (1, 1, False)
