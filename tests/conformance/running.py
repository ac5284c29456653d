"""Runs the suite on the planted driver, with short waits."""

import asyncio
import shlex
import sys
from pathlib import Path

from kubedevice.conformance.fake_kubelet import Timeouts
from kubedevice.conformance.harness import DriverUnderTest
from kubedevice.conformance.suite import check
from kubedevice.model.configuration import DEFAULT, configuration_of
from kubedevice.model.releases import RELEASES

PLANTED = Path(__file__).with_name("planted.py")
PLACES = ("{registry}", "{plugins}", "{device_plugins}", "{cdi}")
STEP = 20


def planted(api, defect="none", places=PLACES):
    return [sys.executable, "-P", str(PLANTED), api, defect, *places, *["{nri}"] * (api == "nri")]


def command(api, defect="none", places=PLACES):
    return "--driver-command", shlex.join(planted(api, defect, places))


def judge(words, rules, step=STEP, release=None, **options):
    tested = DriverUnderTest(words, configuration=configuration_of(RELEASES[release]) if release else DEFAULT)
    timeouts = Timeouts(step, health=1.5, quiet=0.3, start=max(step, STEP))
    return {each.rule.name: each for each in asyncio.run(check(tested, timeouts, rules, **options))}
