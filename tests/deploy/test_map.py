"""The folder for ``monai-deploy package``. No image is built."""

import json
import os
import re
from importlib import metadata

import numpy as np
import pytest

from common import load_bundle
from common.sharing.map import write_map
from common.store.catalogue import find_bundle
from tests.deploy.studies import as_photograph, classes_in_picture, first_image, results
from tests.io.builders import save
from tests.support import read_json, shell

# In place of the list of base images that the packager would download.
HOLOSCAN = {
    "wheel-version": "4.2.0",
    "debian-version": "4.2.0",
    "base-images": {"dgpu": "base-image"},
    "build-images": {"dgpu": {}, "igpu": {}, "cpu": {}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    write_map(find_bundle("polyp"), folder)
    return folder


@pytest.fixture(scope="module")
def printed(folder, offline, deploy_python, tmp_path_factory):
    """What the README's command prints before it needs Docker, which is kept off its path."""
    home = tmp_path_factory.mktemp("home")
    (home / "artifacts.json").write_text(json.dumps({"4.2.0": {"holoscan": HOLOSCAN}}))
    program, *arguments = re.search(r"^monai-deploy .*", (folder / "README.md").read_text(), re.M)[0].split()
    command = ["env", f"PATH={home}", f"HOME={home}", deploy_python.with_name(program), *arguments]
    result = shell([*offline, *command, "--source", home / "artifacts.json", "--log-level", "DEBUG"], folder)
    return result.stdout + result.stderr


def section(printed, name):
    found = re.search(rf"Begin {name} =+\n(.*)\n[^\n]*End {name}", printed, re.S)
    assert found, printed
    return found[1]


def test_the_packagers_manifests(printed):
    app, package = (json.loads(section(printed, name)) for name in ("app.json", "pkg.json"))
    assert json.loads(app["command"]) == ["python3", "/opt/holoscan/app"]
    assert (app["sdk"], app["sdkVersion"]) == ("monai-deploy", "4.0.0")
    assert app["version"] == read_json(find_bundle("polyp") / "configs" / "metadata.json")["version"]
    assert app["input"]["formats"] == app["output"]["formats"] == ["file"]
    assert package["models"] == {"polyp": f"{app['environment']['HOLOSCAN_MODEL_PATH']}/polyp"}
    assert package["resources"]["gpu"] == 0


def test_the_packagers_dockerfile_installs_the_pins_before_the_sdk(printed):
    dockerfile = section(printed, "Dockerfile")
    steps = ["-r /tmp/requirements.txt", "monai-deploy-app-sdk==4.0.0", "COPY ./models", "COPY ./app /opt/holoscan/app"]
    assert sorted(steps, key=dockerfile.index) == steps
    assert 'title="dgseg polyp"' in dockerfile
    for pin in ("holoscan-cu13==4.2.0", "holoscan-cli==4.2.0", f"monai=={metadata.version('monai')}"):
        assert pin in section(printed, "requirements.txt")


def test_the_requirements_are_pinned_and_fit_together(folder, deploy_python):
    path = folder / "app" / "requirements.txt"
    pins = dict(line.split("==") for line in path.read_text().splitlines())
    assert {"torch", "monai", "highdicom", "monai-deploy-app-sdk"} <= pins.keys()
    assert not pins.keys() & {"dgseg", "common", "pytest", "onnxruntime"}
    result = shell([deploy_python, "-m", "pip", "install", "--dry-run", "--no-index", "-r", path], folder)
    assert result.returncode == 0 and "Would install" not in result.stdout, result.stdout + result.stderr


def test_the_app_runs_as_the_image_would_start_it(folder, printed, offline, deploy_python, phantoms, tmp_path):
    source = save(tmp_path / "input" / "dcm" / "1.2.3" / "a.dcm", as_photograph(first_image(phantoms("polyp"))))
    source.with_suffix(".dcm.json").write_text("{}")
    variables = json.loads(section(printed, "app.json"))["environment"] | {
        "HOLOSCAN_MODEL_PATH": str(folder / "models")
    }
    variables = {key: value for key, value in variables.items() if key.split("_")[1] in ("INPUT", "OUTPUT", "MODEL")}
    result = shell([*offline, deploy_python, "-v", folder / "app"], tmp_path, env=os.environ | variables)
    assert result.returncode == 0, result.stderr[-3000:]
    modules = re.findall(r"code object from '?(\S*/common/(?:io|deploy|engines|networks)/)", result.stderr)
    assert modules and all(path.startswith(str(folder)) for path in modules)
    ((seg, _),) = results(tmp_path / "output").values()
    np.testing.assert_array_equal(classes_in_picture(seg), load_bundle("polyp").segment(source).mask)
