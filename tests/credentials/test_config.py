import pytest

from kubedevice.credentials.config import duration_text, parse_duration, read_config
from kubedevice.model.releases import RELEASES
from tests.credentials.configs import CONFIGS, one, token, write_config


@pytest.mark.parametrize(("content", "key"), CONFIGS.values(), ids=CONFIGS)
def test_each_mistake_has_its_key(tmp_path, content, key):
    reading = read_config(*write_config(tmp_path, content))
    assert [each.key for each in reading.mistakes] == ([] if key is None else [key])


def test_all_mistakes_are_told_with_their_lines_and_without_secrets(tmp_path):
    text = one(matchImages=["a:*"], defaultCacheDuration="1d") + "  arg: []\n- env:\n  - value: 31337\n"
    path, bin_dir = write_config(tmp_path, {"a.yaml": text})
    assert [str(each).removeprefix(f"{path}/") for each in read_config(path, bin_dir).mistakes] == [
        'a.yaml:7: providers[0].matchImages[0]: Invalid value: "a:*": '
        "the port must be a number; a wildcard works only in the host, and a tag not at all",
        'a.yaml:8: providers[0].defaultCacheDuration: Invalid value: "1d": must be a duration such as 0s, 10m or 1h30m',
        'a.yaml:9: providers[0].arg: unknown field; did you mean "args"?',
        "a.yaml:11: providers[1].env[0].value: expected a string; put it in quotes",
    ]


def test_a_pattern_that_can_match_nothing_is_a_warning(tmp_path):
    reading = read_config(*write_config(tmp_path, one(matchImages=["a", "https://a", "a/*", "a/b:1"])))
    assert [each.line for each in reading.warnings] == [8, 9, 10]


@pytest.mark.parametrize(
    ("release", "gate", "cache_type", "lacks"),
    [
        (32, None, None, "Kubernetes 1.33"),
        (33, None, None, "the feature gate"),
        (33, True, "Token", "Kubernetes 1.34"),
        (33, True, None, None),
        (34, False, "Token", "the feature gate"),
    ],
)
def test_tokens_depend_on_the_release(tmp_path, release, gate, cache_type, lacks):
    mistakes = read_config(*write_config(tmp_path, token(cacheType=cache_type)), RELEASES[release], gate).mistakes
    assert [f"needs {lacks}" in each.message for each in mistakes] == ([True] if lacks else [])


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("1h30m", 5400), ("1m0.5s", 60.5), ("2400h", 8640000)])
def test_durations(text, seconds):
    assert (parse_duration(text), duration_text(seconds)) == (seconds, text)
