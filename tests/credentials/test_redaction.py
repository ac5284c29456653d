import pytest

from kubedevice.credentials.redaction import Redactor


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a pw in pwned", "a *** in pwned"),
        ("?q=op%C3%A9n%2Fsesame and op\\u00e9n/sesame", "?q=*** and ***"),
        ("DB_PASSWORD=unknown next", "DB_PASSWORD=*** next"),
        ('{\'access_token\': \'un known\', "password": "a\\"b"}', "{'access_token': ***, \"password\": ***}"),
        ("Authorization: Bearer abc", "Authorization: ***"),
        ("got token: abcdef", "got token: ***"),
        ("https://user:unknown@a.example/b", "https://***@a.example/b"),
        ("got ghp_0123456789abcdefghijKLMNOP.", "got ***."),
        ("+ export REGISTRY_PASS=unknown DB_PW=unknown", "+ export REGISTRY_PASS=*** DB_PW=***"),
        ('{"auths": {"a.example": {"auth": "Ym9iOng="}}}', '{"auths": {"a.example": {"auth": ***}}}'),
        ('{"auth":{"a.example":{"password": "unknown"}}}', '{"auth":{"a.example":{"password": ***}}}'),
        ("+ login --password 'un known' --client-secret x -v", "+ login --password *** --client-secret *** -v"),
        ("+ curl -u bob:unknown a.example; curl -u 'bob:un known'", "+ curl -u *** a.example; curl -u ***"),
        ("+ login -u bob --password-stdin a.example --token-file /t", None),
        ("--password is required; auth: failed in the first pass: no route", None),
        ("cannot get a token: connection refused", None),
        (f"no sha256:{'a1' * 32} in CredentialProviderResponse", None),
    ],
)
def test_scrubbing(text, shown):
    assert Redactor(["", "pw", "op\xe9n/sesame"]).scrub(text) == (shown or text)
