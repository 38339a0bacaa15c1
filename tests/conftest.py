import functools
import os
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from common.data.layouts import prepare
from common.entry_points import keep_freed_memory

# No test may depend on a model hub.
os.environ["HF_HUB_OFFLINE"] = "1"
keep_freed_memory()


@pytest.fixture(autouse=True)
def forgotten_user_code(tmp_path_factory):
    """Several tests import code of their own under the same names."""
    yield
    sys.path[:] = [folder for folder in sys.path if not Path(folder).is_relative_to(tmp_path_factory.getbasetemp())]
    for name in [name for name in sys.modules if name.partition(".")[0] in ("scripts", "my_methods")]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def real_data():
    if "DGSEG_DATA" not in os.environ:
        pytest.skip("DGSEG_DATA is not set")
    return Path(os.environ["DGSEG_DATA"])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """The phantom data set of a bundle. Shared, so copy it before changing it."""
    from tests.support import PHANTOMS

    @functools.cache
    def make(bundle):
        folder = tmp_path_factory.mktemp("phantoms") / "data"
        prepare(PHANTOMS[bundle], None, folder, cases=4 if bundle in ("prostate_mri", "covid19_ct") else 12)
        return folder

    return make


@pytest.fixture(scope="session")
def trained(tmp_path_factory, phantoms):
    """The run folder of a bundle that has learned its phantoms, with synthetic_d held out."""
    from tests.support import train

    lessons = {
        "prostate_mri": {"max_steps": 100, "batch_size": 8, "patch_size": [96, 96]},
        "covid19_ct": {"max_steps": 200, "patch_size": [8, 64, 64]},
        "fundus_cup_disc": {"max_steps": 400, "batch_size": 16},
    }
    endoscopy = {"max_steps": 200, "batch_size": 8, "method": "srw", "network_def#options": {"pairs": 16}}
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    @functools.cache
    def make(bundle):
        settings = lessons.get(bundle, endoscopy) | {"validation_fraction": 0.1}
        folder = shared / f"trained-{bundle}" / "run"
        with FileLock(shared / f"{bundle}.lock"):
            if not folder.exists():
                train(bundle, phantoms(bundle), folder, holdout="synthetic_d", **settings)
        return folder

    return make
