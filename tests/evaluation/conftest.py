import json
import shutil
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.evaluation.builders import ODD, OPTIONS, VARIANT, dgseg, written
from tests.support import config, read_json


@pytest.fixture(scope="session")
def data(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark") / "data"
    for source, site in (("synthetic_a", "a"), ("synthetic_b", "b"), ("synthetic_c", ODD)):
        for path in (phantoms("polyp") / source).glob("*/*_00[0-4].*"):
            (folder / site / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / site / path.parent.name)
    return folder


@pytest.fixture(scope="session")
def bench(data):
    """A benchmark in which one run is refused and one kills its process, and which is then repeated for masks."""
    output, flag, overlay = (data.with_name(name) for name in ("out", "flag", "overlay.json"))
    dies = f"$@method == 'srw' and os.path.exists({str(flag)!r}) and os._exit(3)"
    training = [dies, read_json(config("polyp"))["training"]]
    overlay.write_text(json.dumps({"imports": ["$import os"], "training": training}))
    words = ["--methods", "srw,intra,dcac", "--sources", "a,b", "--overlay", str(overlay)]
    words += ["--network_def#options", str(OPTIONS["network_def#options"])]
    words += ["--variant", f"{VARIANT}=snr", "snr_stages=[2]", "max_steps=2"]
    locked = output / "runs" / "dcac" / f"unseen-{ODD}" / "seed-0"
    locked.mkdir(parents=True)
    flag.touch()
    with FileLock(locked / ".lock"):
        failure = dgseg(data, output, *words)
    flag.unlink()
    after_failure = written(output)
    assert dgseg(data, output, *words, "--keep_masks")[0] == 0
    return SimpleNamespace(output=output, words=words, overlay=overlay, failure=failure, after_failure=after_failure)
