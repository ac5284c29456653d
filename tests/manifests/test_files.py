import io
import sys

import pytest

from kubedevice.manifests import files
from kubedevice.manifests.files import decode_file, read_files
from kubedevice.model.problems import InputError

TEXT = "a: é\nb: 1\n"
SAVED = {
    **{name: TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{repr(end): TEXT.replace("\n", end).encode() for end in ("\r\n", "\r", "\r\r\n")},
    "joined files": "a: é\n".encode("utf-8-sig") + "b: 1\n".encode("utf-8-sig"),
    "end mark of DOS": TEXT.encode() + b"\x1a",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_decoding(content):
    file = decode_file("in", content)
    assert (file.text, file.has_invalid_bytes) == (TEXT, False)


def pipe(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_directory_and_standard_input(tmp_path, monkeypatch):
    for name in ("b.yml", "a.JSON", "c.txt", "._a.yaml"):
        (tmp_path / name).write_text(name)
    (tmp_path / "d.yaml").mkdir()
    pipe(monkeypatch, b"piped")
    assert [file.text for file in read_files([tmp_path, "-", tmp_path / "c.txt"])] == [
        "a.JSON",
        "b.yml",
        "piped",
        "c.txt",
    ]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("absent", "absent: cannot read: No such file"),
        (".", "holds no .json, .yaml, .yml file"),
        ("https://example.invalid/a.yaml", "URLs are not read"),
        ("/dev/zero", "/dev/zero:1: not YAML or JSON text"),
    ],
)
def test_refused(tmp_path, monkeypatch, argument, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        list(read_files([argument]))


def test_files_count_together_before_any_is_read(tmp_path):
    with (tmp_path / "sparse").open("wb") as stream:
        stream.truncate(2**29 + 1)
    with pytest.raises(InputError, match="larger than the limit of 1 GiB"):
        next(read_files([tmp_path / "sparse"] * 2))


@pytest.mark.parametrize("buffered", [100_000, 200_000, 300_000])
def test_limit_on_a_pipe(monkeypatch, buffered):
    monkeypatch.setattr(files, "MAX_INPUT_BYTES", 200_000)
    monkeypatch.setattr(files, "_MOST_BUFFERED_BYTES", buffered)
    pipe(monkeypatch, b"ab" * 100_000)
    assert next(read_files(["-"])).text == "ab" * 100_000
    pipe(monkeypatch, b"a" * 200_001)
    with pytest.raises(InputError, match="<stdin>: the input is larger"):
        next(read_files(["-"]))
