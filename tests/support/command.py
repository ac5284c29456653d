"""Runs the command line as a user would, in a directory of its own."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from kubedevice.cli import kubedevice
from kubedevice.cli.errors import exit_status
from kubedevice.cli.program import KUBEDEVICE
from tests.support.manifests import as_json

EXAMPLES = Path(__file__).parents[2] / "examples"


def serve_command(driver, *more):
    """A Python driver as a program, for `--driver-command`."""
    places = ["--kubelet-dir", "{plugins}/..", "--cdi-dir", "{cdi}", "--plugin-directory", "{device_plugins}"]
    places += ["--nri-socket", "{nri}"]
    return shlex.join([sys.executable, "-m", "kubedevice", "serve", "--driver", str(driver), *places, *more])


class Shell:
    def __init__(self, directory):
        self.directory = directory
        # Short, or `run` would use /tmp instead and we could not see what it leaves.
        self._temporary = tempfile.TemporaryDirectory(dir="/tmp")
        self.environment = os.environ | {"TMPDIR": self._temporary.name}

    def close(self):
        self._temporary.cleanup()

    def left_behind(self):
        return os.listdir(self._temporary.name)

    def write(self, name, text):
        (self.directory / name).write_text(textwrap.dedent(text))
        return name

    def manifests(self, *objects):
        return self.write("input.json", as_json(objects))

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-P", "-m", "kubedevice", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.directory, env=self.environment, text=True, **pipes, **options)

    def __call__(self, *arguments, stdin=""):
        with self.start(*arguments) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=90)
            finally:
                process.kill()
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def pods(self, *arguments):
        done = self(*arguments, "-o", "json")
        assert done.stdout, done.stderr
        pods = json.loads(done.stdout)["pods"]
        assert done.returncode == int(any(each["verdict"] != "fits" for each in pods))
        return {each["name"]: each for each in pods}


def call(capsys, *arguments, name=KUBEDEVICE):
    """Runs the command line in this process, which is much quicker."""
    words = list(map(str, arguments))
    status = exit_status(lambda: kubedevice.main(words, prog_name=name, standalone_mode=False))
    return subprocess.CompletedProcess(words, status, *capsys.readouterr())
