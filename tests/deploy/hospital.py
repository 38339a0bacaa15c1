"""Two real Orthancs and the service between them, set up as in docs/serve.md, on a network that has only loopback."""

import json
import os
import re
import subprocess
import sys
import time
import tomllib
from collections import defaultdict

from tests.io.builders import save
from tests.support import ROOT, shell

PASSWORD = "s3cret-w0rd"
STORED = ROOT / "tests" / "stored" / "0.2.0"


def in_the_docs(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / "serve.md").read_text(), re.DOTALL)[1]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


class Program:
    def __init__(self, offline, command, folder, port, ready):
        self.offline, self.command, self.folder, self.port, self.ready = offline, command, folder, port, ready
        self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        with (self.folder / "log").open("a") as log:
            before = self.log.count(self.ready)
            environment = os.environ | {"TCP_NODELAY": "1", "OMP_NUM_THREADS": "1"}
            self.process = subprocess.Popen([*self.offline, *self.command], stdout=log, stderr=log, env=environment)
        wait_for(lambda: self.log.count(self.ready) > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def ask(self, path, *options):
        url = f"http://127.0.0.1:{self.port}{path}"
        return shell([*self.offline, "curl", "--silent", "--noproxy", "*", *options, url], None).stdout


class Orthanc(Program):
    def __init__(self, offline, folder, **settings):
        folder.mkdir()
        settings = json.loads(in_the_docs("json")) | {"StableAge": 1, "SyncStorageArea": False} | settings
        settings |= {"StorageDirectory": str(folder), "IndexDirectory": str(folder)}
        (folder / "orthanc.json").write_text(json.dumps(settings | {"RegisteredUsers": {"dgseg": PASSWORD}}))
        command = ["Orthanc", folder / "orthanc.json"]
        super().__init__(offline, command, folder, settings["HttpPort"], "Orthanc has started")
        self.dicom_port = settings["DicomPort"]

    def get(self, path, *options):
        return json.loads(self.ask(path, "--user", f"dgseg:{PASSWORD}", *options))

    def receive(self, datasets):
        files = [save(self.folder / "sent" / str(number), dataset) for number, dataset in enumerate(datasets)]
        command = [*self.offline, "storescu", "-R", "127.0.0.1", str(self.dicom_port), *files]
        result = shell(command, None, env=os.environ | {"TCP_NODELAY": "1"})
        assert result.returncode == 0, result.stderr

    def results(self):
        """dgseg's series, in the order of their numbers, under their study's UID."""
        every = [series for series in self.get("/series?expand") if series["MainDicomTags"].get("Manufacturer")]
        uids = {study["ID"]: study["MainDicomTags"]["StudyInstanceUID"] for study in self.get("/studies?expand")}
        found = defaultdict(list)
        for series in sorted(every, key=lambda series: (series["MainDicomTags"]["SeriesNumber"], series["ID"])):
            found[uids[series["ParentStudy"]]].append(series["MainDicomTags"] | {"Instances": set(series["Instances"])})
        return found

    def download(self, series, path):
        self.ask(f"/instances/{min(series['Instances'])}/file", "--user", f"dgseg:{PASSWORD}", "--output", path)
        return path


class Hospital:
    """The service runs two of the tiny stored bundles, for the prostate and for polyps."""

    def __init__(self, offline, folder):
        self.orthanc = Orthanc(offline, folder / "orthanc", DicomModalities={"pacs": ["PACS", "127.0.0.1", 4243]})
        self.pacs = Orthanc(offline, folder / "pacs", DicomAet="PACS", DicomPort=4243, HttpPort=8043)
        self.record = folder / "record"
        self.bundles = [str(STORED / name / "bundle") for name in ("organ", "picture")]
        settings = tomllib.loads(in_the_docs("toml")) | {"bundles": self.bundles, "record": "record"}
        self.config = folder / "dgseg.toml"
        self.config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        (folder / "password").write_text(f"{PASSWORD}\n")
        script = "from common.cli import main; raise SystemExit(main())"
        command = [sys.executable, "-c", script, "serve", self.config]
        self.service = Program(offline, command, folder, 9876, "Following Orthanc at")
        self.programs = [self.orthanc, self.pacs, self.service]

    def health(self):
        content, status = self.service.ask("/health", "--write-out", "%{http_code}").rsplit("\n", 1)
        return int(status), json.loads(content)["problems"]

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.service.ask("/metrics"), re.MULTILINE)
        return float(found[1]) if found else 0

    def settle(self):
        """Wait until the service has seen all that Orthanc holds, and has nothing left to do."""

        def is_idle():
            assert self.service.process.poll() is None, self.service.log
            last = self.orthanc.get("/changes?last")["Last"]
            has_read = self.metric("dgseg_last_change") >= last
            return has_read and not self.metric("dgseg_waiting_studies") and self.health() == (200, [])

        wait_for(is_idle)
