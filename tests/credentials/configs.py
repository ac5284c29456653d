"""Provider configs, each with the key of its mistake or None. tests/real holds the same verdicts against a kubelet."""

import json

import yaml

PROTOCOL = "credentialprovider.kubelet.k8s.io"
TOKEN = {"serviceAccountTokenAudience": "registry", "cacheType": "Token", "requireServiceAccount": True}
REQUIRED, OPTIONAL = "requiredServiceAccountAnnotationKeys", "optionalServiceAccountAnnotationKeys"
FIRST = "providers[0]"


def _present(fields):
    return {key: value for key, value in fields.items() if value is not None}


def provider(**changes):
    fields = {"name": "one", "apiVersion": f"{PROTOCOL}/v1", "matchImages": ["a.example"], "defaultCacheDuration": "1m"}
    return _present(fields | changes)


def config(*providers, version="v1", **changes):
    fields = {"apiVersion": f"kubelet.config.k8s.io/{version}", "kind": "CredentialProviderConfig"}
    return yaml.safe_dump(_present(fields | {"providers": list(providers)} | changes), sort_keys=False)


def one(**changes):
    return config(provider(**changes))


def token(**changes):
    return one(tokenAttributes=_present(TOKEN | changes))


def pattern(text):
    return one(matchImages=[text]), f"{FIRST}.matchImages[0]"


def as_json(text):
    return json.dumps(yaml.safe_load(text), indent="\t")


ODD_PATTERNS = [
    "*",
    "*.a.*:5000/b",
    "https://a.example",
    "a.example/*",
    "a?.example",
    "[::1]:5000",
    "",
    "a:",
    "u@a/b c",
]
ODD_DURATIONS = ["0", "-0s", "+1.5h.5m", "1\xb5s"]

CONFIGS = {
    "all keys": (one(args=["-v"], env=[{"name": "A", "value": "b"}, {}], tokenAttributes=TOKEN), None),
    "v1beta1": (config(provider(apiVersion=f"{PROTOCOL}/v1alpha1"), version="v1beta1"), None),
    "v1alpha1": (config(provider(apiVersion=f"{PROTOCOL}/v1beta1"), version="v1alpha1"), None),
    "JSON": (as_json(one()), None),
    "a byte order mark and CRLF": ("\ufeff" + one().replace("\n", "\r\n"), None),
    "odd patterns": (one(matchImages=ODD_PATTERNS), None),
    "odd durations": (
        config(*(provider(name=f"p{n}", defaultCacheDuration=each) for n, each in enumerate(ODD_DURATIONS))),
        None,
    ),
    "nulls": (one() + "  args:\n  env:\n  tokenAttributes:\n", None),
    "a second document is not read": (one() + "---\nkind: Other\n", None),
    "annotation keys": (
        token(cacheType="ServiceAccount", **{REQUIRED: ["A.example/B"], OPTIONAL: ["a.example/b"]}),
        None,
    ),
    "a directory": ({"1.yaml": one(), "2.json": as_json(one(name="p0")), "3.yml": config(), "x.YAML": "?"}, None),
    "an empty file": ("", ""),
    "an empty first document": ("---\n---\n" + one(), ""),
    "a repeated key": (one() + "  name: one\n", ""),
    "a repeated key in JSON": (as_json(one()).replace('"name"', '"name": "one", "name"'), ""),
    "a hidden file counts": ({"1.yaml": one(), ".2.yaml": "?"}, ""),
    "another kind": (config(provider(), kind="KubeletConfiguration"), "kind"),
    "another version": (config(provider(), version="v2"), "apiVersion"),
    "metadata": (config(provider(), metadata={"name": "x"}), "metadata"),
    "no providers": (config(), "providers"),
    "a key in another case": (one(Args=[]), f"{FIRST}.Args"),
    "no name": (one(name=None), f"{FIRST}.name"),
    "a path as name": (one(name="./one"), f"{FIRST}.name"),
    "a space in the name": (one(name="o ne"), f"{FIRST}.name"),
    "no executable": (one(name="absent"), f"{FIRST}.name"),
    "not executable": (one(name="plain"), f"{FIRST}.name"),
    "a name twice": (config(provider(), provider()), "providers[1].name"),
    "a name in two files": ({"1.yaml": one(), "2.yaml": one()}, f"{FIRST}.name"),
    "no protocol": (one(apiVersion=None), f"{FIRST}.apiVersion"),
    "another protocol": (one(apiVersion=f"{PROTOCOL}/v2"), f"{FIRST}.apiVersion"),
    "no patterns": (one(matchImages=[]), f"{FIRST}.matchImages"),
    "a wildcard port": pattern("a.example:*"),
    "a space in the host": pattern("a .example"),
    "braces": pattern("{a,b}.example"),
    "a class of characters": pattern("r[0-9].example"),
    "a bad escape": pattern("a.example/%zz"),
    "no duration": (one(defaultCacheDuration=None), f"{FIRST}.defaultCacheDuration"),
    "a negative duration": (one(defaultCacheDuration="-1s"), f"{FIRST}.defaultCacheDuration"),
    "days": (one(defaultCacheDuration="1d"), f"{FIRST}.defaultCacheDuration"),
    "a number as duration": (one(defaultCacheDuration=0), f"{FIRST}.defaultCacheDuration"),
    "a number as value": (one(env=[{"name": "A", "value": 1}]), f"{FIRST}.env[0].value"),
    "tokens in v1beta1": (config(provider(tokenAttributes=TOKEN), version="v1beta1"), f"{FIRST}.tokenAttributes"),
    "tokens over v1beta1": (one(apiVersion=f"{PROTOCOL}/v1beta1", tokenAttributes=TOKEN), f"{FIRST}.tokenAttributes"),
    **{f"no {key}": (token(**{key: None}), f"{FIRST}.tokenAttributes.{key}") for key in TOKEN},
    "another cacheType": (token(cacheType="token"), f"{FIRST}.tokenAttributes.cacheType"),
    "required keys without an account": (
        token(requireServiceAccount=False, **{REQUIRED: ["a"]}),
        f"{FIRST}.tokenAttributes.{REQUIRED}",
    ),
    "a bad annotation key": (token(**{OPTIONAL: ["a/b/c"]}), f"{FIRST}.tokenAttributes.{OPTIONAL}[0]"),
    "an annotation key twice": (token(**{REQUIRED: ["a", "a"]}), f"{FIRST}.tokenAttributes.{REQUIRED}[1]"),
    "required and optional": (token(**{REQUIRED: ["a"], OPTIONAL: ["a"]}), f"{FIRST}.tokenAttributes.{OPTIONAL}[0]"),
}


def write_config(directory, content):
    """The config's path and that of the executables."""
    (bin_dir := directory / "bin").mkdir(parents=True)
    for name in ("one", "o ne", "p0", "p1", "p2", "p3"):
        (bin_dir / name).touch(0o755)
    (bin_dir / "plain").touch(0o644)
    path = directory / "config"
    if isinstance(content, dict):
        path.mkdir()
        for name, text in content.items():
            (path / name).write_bytes(text.encode())
    else:
        path.write_bytes(content.encode())
    return path, bin_dir
