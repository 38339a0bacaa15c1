"""What is shared tells nothing of the patients that it was trained on."""

import io
import shutil
import zipfile

import pytest
import torch

from tests.sharing.builders import contents, exported, put
from tests.support import ROOT, train

SITES = ("synthetic_a", "synthetic_d")


def mentions(files, secrets):
    """The secrets in the files' names and bytes, and in those of every zip among them, as torch's files are."""
    found = set()
    for name, content in files.items():
        forms = [(secret, secret.encode(encoding)) for secret in secrets for encoding in ("utf-8", "utf-16-le")]
        found |= {secret for secret, form in forms if secret in name or form in content}
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                found |= mentions({member: archive.read(member) for member in archive.namelist()}, secrets)
    return found


@pytest.fixture(scope="module")
def private_run(phantoms, tmp_path_factory):
    """A run on cases with telling names, and those names."""
    home = tmp_path_factory.mktemp("home")
    data, rows, secrets = home / "ward_seven", ["site,case,patient"], {str(home), str(ROOT), "ward_seven", "my_trial"}
    for site in SITES:
        for number, image in enumerate(sorted((phantoms("prostate_mri") / site / "images").iterdir())):
            case, patient = f"Surname{site[-1]}{number}", f"MRN-{site[-1]}-4471{number}"
            for part in ("images", "labels"):
                (data / site / part).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(image.parents[1] / part / image.name, data / site / part / f"{case}.nii.gz")
            rows.append(f"{site},{case},{patient}")
            secrets |= {case, patient}
    put(data / "patients.csv", "\n".join(rows))
    return train("prostate_mri", data, home / "my_trial", holdout=SITES[1], validation_fraction=0.25), secrets


def test_a_bundle_and_its_zip_name_no_case_patient_or_path(private_run, tmp_path):
    run, secrets = private_run
    assert mentions(contents(run / "bundle"), secrets) == set()
    assert mentions(contents(exported(run / "bundle", tmp_path)), secrets) == set()
    # The run's own tables name every case and patient.
    assert mentions(contents(run), secrets) >= {secret for secret in secrets if secret.startswith(("Surname", "MRN"))}


def test_the_search_sees_into_a_pickle_within_the_zip(private_run, tmp_path):
    run, secrets = private_run
    root = shutil.copytree(run / "bundle", tmp_path / "bundle")
    torch.save({"Surnamea1": torch.zeros(1), "from": str(run)}, root / "models" / "review.pth")
    assert mentions(contents(exported(root, tmp_path / "out")), secrets) >= {"Surnamea1", "my_trial"}
