import pytest

from kubedevice.credentials.images import parse_image
from kubedevice.credentials.keyring import Login, logins_for, mismatch, sample_image
from kubedevice.model.problems import InputError

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("nginx:1", "docker.io/library/nginx:1"),
        ("index.docker.io/nginx", "docker.io/library/nginx:latest"),
        ("team/a__b--c", "docker.io/team/a__b--c:latest"),
        ("localhost/a", "localhost/a:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("Host/a", "Host/a:latest"),
        (f"[::1]:5000/a/b:1@{DIGEST}", f"[::1]:5000/a/b@{DIGEST}"),
    ],
)
def test_images_are_normalised(text, reference):
    assert parse_image(text).reference == reference


@pytest.mark.parametrize(
    "text",
    ["", "Nginx", "a b", "$(id)", "a:", "a//b", "https://a.b/c", "a@sha256:1", "a" * 64, "a/" * 200 + "a", "a\n"],
)
def test_what_is_no_image_is_refused(text):
    with pytest.raises(InputError, match="is not an image name"):
        parse_image(text)


def test_a_password_in_an_image_name_is_not_repeated():
    with pytest.raises(InputError, match=r"user:\*\*\*@a.example"):
        parse_image("https://user:sesame@a.example/b")


@pytest.mark.parametrize(
    ("pattern", "image", "why"),
    [
        ("*.a.*", "x.a.io/b", ""),
        ("app*.io:5000/foo", "app1.io:5000/foobar", ""),
        ("[::1]:5000", "[::1]:5000/a", ""),
        ("*.io", "x.a.io/b", "the host has 3 parts and the pattern's has 2; a * does not cross a dot"),
        ("a.io", "A.io/b", "the host part 'A' is not 'a'"),
        ("a.io", "a.io:443/b", "the image has port 443 and the pattern has no port"),
        ("a.io:443", "a.io/b", "the image has no port and the pattern has port 443"),
        ("a.io/*", "a.io/b", "the path /b does not start with /*; a * works only in the host"),
        ("https://a.io", "a.io/b", "the pattern must not have a scheme"),
    ],
)
def test_why_a_pattern_misses(pattern, image, why):
    assert mismatch(pattern, image) == why


@pytest.mark.parametrize("pattern", ["*.*.io", "a.io:5000/b/", "a.io/b-", "docker.io", "docker.io/team", "[::1]:1"])
def test_a_sample_matches_its_pattern(pattern):
    assert not mismatch(pattern, parse_image(sample_image(pattern)).name)


@pytest.mark.parametrize(
    ("image", "keys", "order"),
    [
        ("a.io/b/c", ["*.io", "a.io", "https://a.io/v2/b", "http://a.io/v1/", "b.io", "a.io:x"], [2, 1, 3, 0]),
        ("nginx", ["https://index.docker.io/v1/"], [0]),
        ("nginx", ["index.docker.io", "docker.io"], [1]),
        ("a.io/b", ["index.docker.io"], []),
    ],
)
def test_the_order_of_trial(image, keys, order):
    offered = [(index, Login(key, "u", "p")) for index, key in enumerate(keys)]
    assert [index for index, _ in logins_for(parse_image(image), offered)] == order
