import os
import subprocess

import pytest

from tests.programs import need, unavailable
from tests.support import ROOT


@pytest.fixture(scope="session")
def deploy_python():
    python = ROOT / ".venv-deploy" / "bin" / "python"
    if not python.exists():
        unavailable("`make deploy` has not been run")
    return python


@pytest.fixture(scope="module")
def offline():
    """The prefix that runs a command in this module's own network namespace, which has only loopback."""
    need("unshare", "nsenter", "ip")
    is_root = os.geteuid() == 0
    hold = ["unshare", "--net", *([] if is_root else ["--map-root-user"])]
    hold += ["sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if holder.stdout.readline() != "up\n":
            unavailable("network namespaces cannot be made here")
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        enter += [] if is_root else ["--user", "--preserve-credentials"]
        links = subprocess.check_output([*enter, "ip", "-oneline", "link", "show", "up"], text=True)
        assert [line.split()[1] for line in links.splitlines()] == ["lo:"]
        yield enter
