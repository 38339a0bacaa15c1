"""What a colleague, or the Hugging Face Hub, is told of a bundle's weights."""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import monai.bundle
import pytest

from common.store.catalogue import built_in_bundles
from common.store.configs import read_config
from common.store.documents import record_scores, trained_documents
from common.store.terms import encoder_credit
from tests.sharing.builders import IMAGE, dgseg, edit, exported, put, small_bundle
from tests.support import ROOT, read_csv, train

APACHE = (ROOT / "LICENSE").read_text()
WITH_WEIGHTS = {name: root for name, root in built_in_bundles().items() if (root / "models").is_dir()}
TRAINING = {"method": "deepall", "steps": 4, "seed": 0, "cases": 3, "sites": ["north"], "source_sites": ["north"]}


def unpacked(bundle, folder):
    shutil.unpack_archive(exported(bundle, folder / "sent.zip"), folder)
    return folder / "sent"


def hub_licence(root):
    """What MONAI's upload puts at the head of the model card."""
    with mock.patch("monai.bundle.scripts.huggingface_hub"):
        monai.bundle.push_to_hf_hub("team/model", root.name, str(root.parent))
    return re.search(r"^license: (.*)", (root / "README.md").read_text(), re.MULTILINE)[1]


def terms_of(root):
    return " ".join((root / "LICENSE").read_text().split())


def written(documents, folder):
    for name, content in documents.items():
        put(folder / name, content.decode())
    return folder


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_built_in_weights_carry_their_terms_and_their_encoder_s_credit(name, tmp_path):
    root = shutil.copytree(WITH_WEIGHTS[name], tmp_path / name, ignore=shutil.ignore_patterns("models"))
    assert hub_licence(root) == "unknown"
    assert "non-commercial" in terms_of(root)
    assert encoder_credit(read_config(root, "train.json")["encoder_weights"]) in (root / "LICENSE").read_text()
    assert (root / "LICENSE.code").read_text() == APACHE


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ("timm/resnet18.tv_in1k", ["ImageNet", "torchvision", "BSD-3-Clause", "Copyright (c) Soumith Chintala"]),
        ("timm/convnext_atto.d2_in1k", ["ImageNet", "ConvNeXt", "Apache-2.0"]),
        ("timm/edgenext_small.usi_in1k", ["ImageNet", "Maaz", "MIT"]),
        ("some-lab/encoder", ["some-lab/encoder"]),
    ],
)
def test_an_encoder_is_credited(weights, words):
    assert [word for word in words if word not in encoder_credit(weights)] == []


def test_a_file_of_encoder_weights_is_not_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "ward" / "seven.pth")
    assert encoder_credit("ward/seven.pth") == "The encoder began with weights from a file, whose terms hold too."


def test_a_bundle_of_0_2_0_is_exported_with_its_own_terms_and_card(tmp_path, monkeypatch):
    old = small_bundle(tmp_path / "old")
    put(old / "LICENSE", APACHE)
    put(old / "docs" / "data_license.txt", "PROMISE12. For non-commercial research only.")
    put(
        old / "docs" / "README.md",
        "Trained at our place. The card below is the built-in bundle's: its scores were not measured on these "
        "weights.\n\n<!-- The recipe's model card -->\n\n# prostate_mri\n\n## Scores on unseen sites\n\n0.863\n",
    )
    edit(old, "train", encoder_weights="timm/resnet18.tv_in1k")
    sent = unpacked(old, tmp_path)
    card = (sent / "README.md").read_text()
    assert card == (sent / "docs" / "README.md").read_text()
    assert "Trained at our place." in card and "0.863" not in card and "built-in" not in card
    assert "non-commercial" in terms_of(sent) and "BSD-3-Clause" in terms_of(sent)
    assert (sent / "LICENSE.code").read_text() == (old / "LICENSE").read_text() == APACHE

    install, predict = re.search(r"```sh\n(.*)\n(.*)\n```", card).groups()
    assert install.startswith("pip install ")
    monkeypatch.chdir(sent)
    assert dgseg(*(IMAGE if word == "INPUT" else word for word in shlex.split(predict)[1:])) == 0
    assert len(read_csv("OUT/results.csv")) == 1
    assert hub_licence(sent) == "unknown"


def test_terms_that_a_person_wrote_are_exported_as_they_are(tmp_path):
    old = small_bundle(tmp_path / "old")
    put(old / "LICENSE", "For our consortium only.")
    sent = unpacked(old, tmp_path)
    assert terms_of(sent) == "For our consortium only." and (sent / "LICENSE.code").read_text() == APACHE


def test_a_source_with_no_documents_credits_no_public_data(tmp_path):
    metadata = {"name": "kidney", "task": "Kidneys <b>", "dgseg": {"training": TRAINING | {"sites": ["MIT License"]}}}
    documents = trained_documents(tmp_path, metadata)
    assert b"non-commercial" not in b"".join(documents.values()) and b"<b>" not in documents["README.md"]
    assert documents["LICENSE.code"].decode() == APACHE
    assert hub_licence(written(documents, tmp_path / "bundle")) == "unknown"


def test_fine_tuned_weights_keep_the_terms_of_every_earlier_set(tmp_path):
    metadata = {"name": "mine", "dgseg": {"training": TRAINING | {"init_from": "barrett 0.2.0+0"}}}
    first = written(trained_documents(tmp_path, metadata, start=WITH_WEIGHTS["barrett"]), tmp_path / "first")
    second = written(trained_documents(first, metadata, start=first), tmp_path / "second")
    assert all(words in terms_of(second) for words in ("non-commercial", "CC BY-NC-SA 4.0", "EdgeNeXt"))
    assert (second / "docs" / "data_license.txt").read_text().count("EDD2020") == 1
    assert hub_licence(second) == "unknown"


def test_a_run_s_own_scores_reach_its_readme_even_if_it_was_stopped_just_before(phantoms, tmp_path):
    def run():
        return train("polyp", phantoms("polyp"), tmp_path / "run", holdout="synthetic_d", init_from="polyp")

    stop = mock.patch("common.engines.training.run_folder.record_scores", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        run()
    assert "stopped before it scored" in (tmp_path / "run" / "bundle" / "README.md").read_text()
    sent = unpacked(run() / "bundle", tmp_path)
    card = (sent / "README.md").read_text()
    dice = [float(row["dice"]) for row in read_csv(tmp_path / "run" / "cases.csv") if row["site"] == "synthetic_d"]
    assert f"| Unseen site 1 | `polyp` | 12 | {sum(dice) / len(dice):.3f} |" in card
    assert card == (sent / "docs" / "README.md").read_text()
    assert "stopped" not in card and "kvasir" not in card.lower() and "No site was held out" not in card
    assert "non-commercial" in terms_of(sent) and hub_licence(sent) == "unknown"


@pytest.mark.parametrize("summary", [None, "site,structure,cases,dice,unit\nnorth,gland,2,0.75,mm\n"])
def test_a_run_with_no_unseen_site_says_so(summary, tmp_path):
    root = small_bundle(tmp_path / "bundle")
    edit(root, "metadata", dgseg={"training": TRAINING})
    written(trained_documents(Path(root), read_config(root, "metadata.json")), root)
    if summary:
        put(tmp_path / "summary.csv", summary)
    for _ in range(2):
        record_scores(root, tmp_path / "summary.csv")
    card = (root / "README.md").read_text()
    assert card.count("No site was held out") == 1 and "## Terms" in card
    assert ("| `north`, seen in training | `gland` | 2 | 0.750 | mm |" in card) == bool(summary)
