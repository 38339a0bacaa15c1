"""``dgseg prepare``: a public data set as downloaded, or phantoms, written in dgseg's own layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from common.data.layouts import endoscopy, fundus, prostate, ricord
from common.data.layouts.dataset import Case, write_cases
from common.data.layouts.download import Download
from common.data.layouts.synthetic import phantom_cases
from common.data.phantoms import PHANTOMS, Phantom
from common.errors import DgsegError
from common.io.files import new_folder

__all__ = ["LAYOUTS", "PublicLayout", "prepare"]


@dataclass(frozen=True)
class PublicLayout:
    """A download's reader, and a description of the files that it expects."""

    read: Callable[[Download], Iterator[Case]]
    description: str


LAYOUTS: dict[str, PublicLayout | Phantom] = {
    **{f"phantom-{name}": phantom for name, phantom in PHANTOMS.items()},
    "saml-prostate": PublicLayout(prostate.saml, "SITE/CaseNN.nii.gz with CaseNN_segmentation.nii.gz"),
    "dofe-fundus": PublicLayout(fundus.dofe, "Domain{1..4}/{train,test}/ROIs/{image,mask}/"),
    "riga-plus": PublicLayout(fundus.riga_plus, "{BinRushed,Magrabia,MESSIDOR_Base{1..3}}_{train,test}.csv"),
    "ricord": PublicLayout(ricord.ricord, "MIDRC-RICORD-1A-SITE-N/STUDY/SERIES/*.dcm and one MD.ai JSON"),
    "endouda": PublicLayout(endoscopy.endouda, "{train,val,target}/{image,label}/"),
    "pranet-polyp": PublicLayout(endoscopy.pranet, "TrainDataset/ and TestDataset/, or {images,masks}/"),
    **{
        name: PublicLayout(partial(endoscopy.edd2020, finding=finding), f"originalImages/ and masks/NAME_{finding}.tif")
        for name, finding in (("edd2020", "BE"), ("edd2020-polyp", "polyp"))
    },
}


def prepare(layout: str, source: Path | None, target: Path, *, cases: int | None = None, seed: int = 0) -> str:
    """Write a data set to ``target``, and return a paragraph that says what it holds and lacks.

    Args:
        layout: a name in ``LAYOUTS``.
        source: the unpacked download, which is only read; None for phantoms.
        target: a new or empty folder. After an error it is as it was.
        cases: phantom cases a site.
        seed: which phantoms.
    """
    if layout not in LAYOUTS:
        raise DgsegError(f"'{layout}' is not a layout. Use one of {', '.join(LAYOUTS)}.")
    chosen = LAYOUTS[layout]
    with new_folder(target) as folder:
        if isinstance(chosen, Phantom):
            if source is not None:
                raise DgsegError(f"{layout} is generated and does not read {source}. Give only the new folder.")
            contents = write_cases(phantom_cases(chosen, cases, seed), folder)
            summary = (
                f"Synthetic data ({layout}, seed {seed}): {chosen.description}. {contents} "
                "No patient was imaged, and scores on these cases say nothing about real ones."
            )
        elif source is None:
            raise DgsegError(f"{layout} needs the downloaded folder, which holds {chosen.description}.")
        elif cases is not None:
            raise DgsegError(f"A number of cases applies to phantoms only. Leave it out for {layout}.")
        else:
            summary = f"Public data ({layout}). {_convert(chosen, Download(source), folder)}"
        (folder / "README.txt").write_text(summary + "\n", encoding="utf-8")
    return f"Wrote {target}. {summary}"


def _convert(layout: PublicLayout, download: Download, folder: Path) -> str:
    found = layout.read(download)
    first = next(found, None)
    if first is None:
        raise DgsegError(
            f"{download.root} holds no usable case.{download.first_notes()} "
            f"Give the folder that holds {layout.description}."
        )
    return f"{write_cases(chain([first], found), folder)} {download.report(folder)}"
