"""What the report needs of a trained network, measured once and kept beside its run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.networks import eval_mode
from monai.networks.layers import Pool
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from common import io
from common.data import CaseCache, PatchSampler, Split
from common.data.cases import Case
from common.engines.prediction.scoring import Evaluator
from common.engines.training.trainer import Trainer
from common.errors import DgsegError
from common.evaluation.comparison import INTRA
from common.evaluation.embedding import same_site_share, tsne
from common.evaluation.run import Run
from common.methods import Method
from common.networks import ISW
from common.networks.dynamic_heads import DACHead
from common.networks.recording import recording
from common.store.weights import load_tensors

NOISE = 0.2
VALIDATION = "validation"
_PATCHES_A_VOLUME = 4
_CODES_A_SITE, _POINTS_A_SITE = 200, 40
_POOLED_SIDE = 8


def score_validation_cases(run: Run, split: Split, evaluator: Evaluator) -> None:
    """Without a test split, they are the only cases of the source sites that were not trained on."""
    if split.validation and not split.source_test and run.method != INTRA:
        Evaluator(
            evaluator.predictor,
            split.validation,
            run.folder / VALIDATION,
            evaluator.training,
            one_way_asd=evaluator.options["one_way_asd"],
            gland_slices=evaluator.options["gland_slices"],
            replace=True,
        ).run()


def write_analysis(run: Run, config: ConfigParser) -> None:
    """Of a network with its trained weights.

    Raises if a phase of the method never began, as its scores would then be another method's.
    """
    trainer: Trainer = config.get_parsed_content("train#trainer")
    network, device = trainer.network, trainer.hardware.device
    history = load_tensors(run.folder / "checkpoint.pt")["trainer"]
    if skipped := [name for name in network.phases() if name not in history["phases"]]:
        raise DgsegError(
            f"Its {' and '.join(skipped)} phase never began, so {run.folder} does not measure {run.method}. "
            "Check the method's options and --max_steps."
        )
    patches = _Patches(trainer.sampler, config.get_parsed_content("split"), device)
    patch = torch.rand(1, network.backbone.in_channels, *trainer.sampler.patch_size, device=device)
    with eval_mode(network):
        with FlopCounterMode(display=False) as counter:
            network(patch)
        with recording(network, DACHead) as dac_heads:
            network(patch)
        has_code = network.num_sites > 1 and network.domain_code(network.backbone.encode(patch)) is not None
        analysis = {
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            "flops": counter.get_total_flops(),
            "bytes": (run.folder / "bundle" / "models" / "model.pt").stat().st_size,
            "seconds": history["seconds"],
            "hardware": str(trainer.hardware),
            "notice": network.notice(),
            "sources": trainer.sampler.dataset.sites,
            "masks": [_mask_density(block.mask) for block in network.modules() if isinstance(block, ISW)],
            "codes": _domain_codes(network, patches) if has_code else None,
            # One seed's pictures are as many as a reader can take in.
            "embedding": _embedding(network, patches) if dac_heads and run.seed == 0 else None,
        }
    with io.atomic_path(run.analysis) as temporary:
        temporary.write_text(json.dumps(analysis))


class _Patches:
    """Unaugmented patches around each case's label, prepared as the training cases were."""

    def __init__(self, sampler: PatchSampler, split: Split, device: torch.device) -> None:
        self.sampler = sampler
        self.split = split
        self.device = device
        self.count = 1 if split.survey.task.kind == "picture" else _PATCHES_A_VOLUME
        self._drawn: dict[str, Tensor] = {}

    def of(self, groups: Sequence[Sequence[Case]], limit: int) -> Iterator[tuple[Case, Tensor]]:
        """At most ``limit`` patches a site. Earlier groups go first, and within a group the choice is random."""
        taken: dict[str, int] = defaultdict(int)
        for cases in groups:
            for case in (cases[index] for index in np.random.default_rng(0).permutation(len(cases))):
                if taken[case["site"]] < limit:
                    taken[case["site"]] += self.count
                    if case["image"] not in self._drawn:
                        self._drawn[case["image"]] = self._draw(case)
                    yield case, self._drawn[case["image"]].to(self.device).float()

    def _draw(self, case: Case) -> Tensor:
        sampler = PatchSampler(
            CaseCache([case], self.sampler.dataset.transform),
            self.count,
            self.sampler.patch_size.tolist(),
            foreground_share=1,
            context_slices=self.sampler.context_slices,
        )
        return torch.from_numpy(sampler.draw(np.random.default_rng(0))["image"])


def _mask_density(mask: Tensor) -> dict[str, float]:
    channels = len(mask)
    return {"channels": channels, "density": int(mask.sum()) / (channels * (channels - 1) / 2)}


def _domain_codes(network: Method, patches: _Patches) -> dict[str, list[list[float]]]:
    """By true site, the code of each patch. No case that was trained on is among them."""
    split = patches.split
    codes: dict[str, list[list[float]]] = defaultdict(list)
    for case, images in patches.of([split.source_test, split.validation, split.unseen], _CODES_A_SITE):
        for image in images.split(1):
            code = network.domain_code(network.backbone.encode(image))
            assert code is not None
            codes[case["site"]] += code.tolist()
    return codes


def _embedding(network: Method, patches: _Patches) -> dict[str, Any]:
    split, random = patches.split, torch.Generator().manual_seed(0)
    pool = Pool[Pool.ADAPTIVEAVG, network.backbone.spatial_dims](_POOLED_SIDE)
    sites, patients, views = [], [], defaultdict(list)
    for case, images in patches.of([split.unseen, split.source_test, split.validation, split.train], _POINTS_A_SITE):
        for image in images.split(1):
            noise = NOISE * image.std() * torch.randn(image.shape, generator=random).to(image.device)
            with recording(network, DACHead) as seen:
                network(torch.cat([image, image + noise]))
            before, after = (pool(maps.float()).flatten(1).cpu().numpy() for maps in next(iter(seen.values())))
            for name, features in (("before", before[0]), ("after", after[0]), ("noisy", after[1])):
                views[name].append(features)
            sites.append(case["site"])
            patients.append(case["patient"])
    # Clean and noisy features share one embedding, so that a point's move between them means something.
    layouts = [tsne(np.array(views["before"])), *np.split(tsne(np.array(views["after"] + views["noisy"])), 2)]
    return {
        "sites": sites,
        "views": {
            name: {
                "points": layout.astype(float).round(4).tolist(),
                "same_site": same_site_share(np.array(rows), sites, patients),
            }
            for (name, rows), layout in zip(views.items(), layouts, strict=True)
        },
    }
