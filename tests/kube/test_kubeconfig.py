import os

import pytest

from kubedevice.kube.kubeconfig import find_target
from kubedevice.model.problems import InputError


def config(name: str, user: str = "{token: t}") -> str:
    return f"""
current-context: {name}
contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}, namespace: {name}}}}}]
clusters: [{{name: {name}, cluster: {{server: "https://{name}.invalid"}}}}]
users: [{{name: {name}, user: {user}}}]
"""


def write(path, text: str | bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    ("present", "namespace", "server"),
    [
        ("flag variable home pod", "flag", "https://flag.invalid"),
        ("variable home pod", "variable", "https://variable.invalid"),
        ("pod", "pod", "https://[fd00::1]:443"),
        ("home pod", "home", "https://home.invalid"),
        ("blank pod", "pod", "https://[fd00::1]:443"),
        ("home", "home", "https://home.invalid"),
    ],
)
def test_sources_in_order_of_preference(present, namespace, server, tmp_path):
    if "home" in present or "blank" in present:
        write(tmp_path / ".kube/config", config("home") if "home" in present else "kind: Config")
    write(tmp_path / "account/token", "t")
    write(tmp_path / "account/namespace", "pod\n")
    environ = {"HOME": str(tmp_path)}
    if "variable" in present:
        environ["KUBECONFIG"] = str(write(tmp_path / "variable", config("variable")))
    if "pod" in present:
        environ["KUBERNETES_SERVICE_HOST"] = "fd00::1"
    flag = write(tmp_path / "flag", config("flag")) if "flag" in present else None
    target = find_target(flag, None, environ, tmp_path / "account")
    assert (target.namespace, target.cluster.server) == (namespace, server)


def test_files_merge_with_the_first_winning_and_paths_beside_their_own_file(tmp_path):
    first = """
current-context: mixed
contexts: [{name: mixed, context: {cluster: b, user: b}}, {name: anonymous, context: {cluster: b}}]
clusters: [{name: b, cluster: {server: first.invalid, certificate-authority: ca.crt}}]
users: null
"""
    second = config("b", "{tokenFile: token, exec: {command: bin/login, apiVersion: v, env: null}}")
    paths = [tmp_path / "absent", write(tmp_path / "a/config", first), write(tmp_path / "b/config", second)]
    environ = {"KUBECONFIG": os.pathsep.join(map(str, paths))}
    target = find_target(None, None, environ)
    assert (target.cluster.server, target.namespace) == ("https://first.invalid", "default")
    assert target.cluster.certificate_authority == f"{tmp_path}/a/ca.crt"
    assert (target.user.token_file, target.user.exec.command) == (f"{tmp_path}/b/token", f"{tmp_path}/b/bin/login")
    assert find_target(None, "b", environ).namespace == "b"
    assert find_target(None, "anonymous", environ).user.exec is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read the kubeconfig: No such file"),
        ("", "no current-context"),
        ("a: b\n  token: secret: [", ":2: not valid YAML"),
        (b"\xff\x00\x01", "not a text file"),
        ("[1]", "not a kubeconfig"),
        ("clusters: [{name: a, cluster: {server: 1}}]", "$.clusters[0].cluster.server"),
        (config("a").replace("current-context: a", "current-context: b"), 'no context "b" (defined: a)'),
        (config("a").replace("user: a", "user: b"), 'no user "b"'),
        (config("a").replace("https://a.invalid", "ftp://a.invalid"), "not an http or https URL"),
        (config("a").replace("a.invalid", "a.invalid:port"), "not an http or https URL"),
        (config("a", "{auth-provider: {name: gcp}}"), "auth-provider"),
    ],
)
def test_a_bad_kubeconfig_is_named_with_its_cause(text, cause, tmp_path):
    path = tmp_path / "config" if text is None else write(tmp_path / "config", text)
    with pytest.raises(InputError) as caught:
        find_target(None, None, {"KUBECONFIG": str(path)})
    assert str(caught.value).startswith(str(path))
    assert cause in str(caught.value)
    assert "secret" not in str(caught.value)


def test_base64_may_have_line_breaks(tmp_path):
    user = '{client-certificate-data: "Y2Vy\\r\\ndA==\\n", client-key-data: "a2\n  V5"}'
    found = find_target(write(tmp_path / "config", config("a", user)), None, {}).user
    assert (found.client_certificate_data, found.client_key_data) == (b"cert", b"key")


def test_with_nothing_to_go_by_the_message_says_what_to_set(tmp_path):
    with pytest.raises(InputError, match="set KUBECONFIG"):
        find_target(None, None, {"HOME": str(tmp_path)})
