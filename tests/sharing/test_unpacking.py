"""Zips as people make them, and as they arrive."""

import hashlib
import stat
import struct
import tempfile
import zipfile

import pytest

from common.errors import DgsegError
from common.store.catalogue import find_bundle
from tests.sharing.builders import contents, dgseg, put

FILES = {"configs/metadata.json": b"{}", "configs/train.json": b"{ }", "models/model.pt": bytes(range(256))}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def packed(path, top="b/", extra=(), separator="/", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in FILES.items():
            archive.writestr((top + name).replace("/", separator), content)
        for entry in extra:
            archive.writestr(entry, b"")
    return path


def patch_last_entry(path, offset, layout, value):
    """Change a field of the last header in the zip's central directory."""
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, content.rindex(b"PK\x01\x02") + offset, value)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "style",
    [
        {"top": ""},
        {"top": "./"},
        {"top": "Modèle 2/", "extra": ["Modèle 2/", "Modèle 2/configs/"]},
        {"extra": ["__MACOSX/b/configs/._metadata.json", "b/.DS_Store"]},
        {"top": "", "extra": ["__MACOSX/configs/._metadata.json", "models/Thumbs.db"]},
        {"separator": "\\", "extra": ["b\\models\\"], "compression": zipfile.ZIP_DEFLATED},
        {"top": "run/bundle/", "extra": ["run/split.csv"]},
    ],
    ids=["no top folder", "dot", "folder entries", "Finder", "Finder with no top", "PowerShell", "a whole run"],
)
def test_the_bundle_is_found_however_it_was_packed(style, tmp_path):
    assert contents(find_bundle(packed(tmp_path / "b.zip", **style))) == FILES


def test_the_copy_is_private_and_made_once_for_each_content(tmp_path):
    root = find_bundle(packed(tmp_path / "b.zip"))
    assert stat.S_IMODE(root.parent.stat().st_mode) == 0o700
    assert find_bundle(tmp_path / "b.zip") == find_bundle(root) == root
    assert (find_bundle(packed(tmp_path / "b.zip", extra=["b/LICENSE"])) / "LICENSE").is_file()


@pytest.mark.parametrize("name", ["../outside", "b/../../../outside", "b\\..\\..\\outside", "C:/outside", "{}/outside"])
def test_no_name_leads_outside(name, tmp_path):
    path = packed(tmp_path / "b.zip", extra=[name.format(tmp_path)])
    with pytest.raises(DgsegError, match=r"b\.zip .*points outside"):
        find_bundle(path)
    assert list(contents(tmp_path)) == ["b.zip"]


def test_no_link_leads_outside(tmp_path):
    link = zipfile.ZipInfo("b/docs")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(packed(tmp_path / "b.zip"), "a") as archive:
        archive.writestr(link, str(tmp_path))
        archive.writestr("b/docs/outside", "x")
    with pytest.raises(DgsegError, match="is a link"):
        find_bundle(tmp_path / "b.zip")
    assert list(contents(tmp_path)) == ["b.zip"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: patch_last_entry(packed(path), 24, "<I", 3 * 10**9), r"too large.*3\.0 GB"),
        (lambda path: packed(path, extra=map(str, range(10_000))), "too large.*10003 files"),
        (lambda path: patch_last_entry(packed(path), 8, "<H", 1), "needs a password"),
        (lambda path: packed(path, compression=zipfile.ZIP_BZIP2), "Deflate"),
        (lambda path: packed(path, extra=["b/./models/model.pt"]), "twice"),
        (lambda path: packed(path, extra=["c/configs/metadata.json"]), "holds 2 folders"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "holds no folders"),
        (lambda path: path.write_bytes(packed(path).read_bytes()[:300]), "cut short"),
        (lambda path: put(path, "<html>Sign in</html>"), "cannot be read as a bundle's zip"),
    ],
)
def test_a_bad_zip_is_refused_before_anything_is_unpacked(make, message, tmp_path, scratch):
    make(tmp_path / "b.zip")
    with pytest.raises(DgsegError, match=rf"b\.zip .*{message}"):
        find_bundle(tmp_path / "b.zip")
    assert list(scratch.iterdir()) == []


def test_a_member_longer_than_it_states_is_refused(tmp_path):
    with pytest.raises(DgsegError, match="damaged"):
        find_bundle(patch_last_entry(packed(tmp_path / "b.zip"), 24, "<I", 10))


@pytest.mark.parametrize("line", ["{}  b.zip\n", "{} *earlier name.zip\r\n", "{}"])
def test_the_checksum_is_verified(line, tmp_path):
    path = packed(tmp_path / "b.zip")
    put(tmp_path / "b.zip.sha256", line.format(hashlib.sha256(path.read_bytes()).hexdigest().upper()))
    assert contents(find_bundle(path)) == FILES
    with pytest.raises(DgsegError, match="does not match its checksum"):
        find_bundle(packed(path, extra=["b/LICENSE"]))


def test_the_list_of_bundles_names_no_passing_copy(tmp_path, capsys):
    assert dgseg("bundles", packed(tmp_path / "b.zip")) == 1
    assert "not a built-in bundle" in capsys.readouterr().err
