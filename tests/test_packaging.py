import ast
import os
import shutil
import sys

from tests.support import BUNDLES, ROOT, command_line, quick_settings, read_csv, shell

LAYERS = ["io", "store", "data", "transforms", "networks", "losses", "methods", "metrics", "engines"]
LAYERS += ["recipes", "evaluation", "sharing", "deploy", "cli"]


def test_imports_point_only_up_the_layers():
    wrong = []
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / "common" / layer).rglob("*.py"):
            imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            names = [f"{node.module}.{alias.name}".split(".") for node in imports for alias in node.names]
            wrong += [(path, name) for name in names if name[0] == "common" and name[1] in LAYERS[rank + 1 :]]
    assert wrong == []


def test_prediction_does_not_import_the_trainer(tmp_path):
    script = (
        "import sys; from common.cli import main; main(['predict', *sys.argv[1:], '-o', 'out']); "
        "print([name for name in sys.modules if name.startswith(('common.engines.training', 'common.recipes'))])"
    )
    stored = ROOT / "tests" / "stored" / "0.2.0" / "picture"
    result = shell([sys.executable, "-c", script, stored / "bundle", stored / "image.png"], tmp_path)
    assert result.stdout.splitlines()[-1] == "[]" and len(read_csv(tmp_path / "out" / "results.csv")) == 1


def test_the_installed_package_trains_and_predicts_outside_the_checkout(phantoms, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("common", "bundles"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    assert shell([*install, "--target", site, source], tmp_path).returncode == 0
    assert {path.relative_to(source) for path in source.glob("common/**/*.py")} <= {
        path.relative_to(site) for path in site.rglob("*.py")
    }

    def succeeds(*command):
        result = shell(command, tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
        assert result.returncode == 0, result.stderr
        return result.stdout

    folders = succeeds(site / "bin" / "dgseg", "bundles").split()
    assert folders == [str(site / "common" / "bundles" / name) for name in sorted(BUNDLES)]
    data = phantoms("prostate_mri") / "synthetic_a"
    settings = quick_settings("prostate_mri") | {"dataset_dir": data, "output_dir": "run"}
    succeeds(*command_line("run", f"{folders[-1]}/configs/train.json", **settings))
    succeeds(site / "bin" / "dgseg", "predict", "run/bundle", data / "images", "-o", "out")
    assert len(read_csv(tmp_path / "out" / "results.csv")) == 4
