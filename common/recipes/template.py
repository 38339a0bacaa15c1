"""The template: the wiring that every bundle's configs share."""

from collections.abc import Sequence

from common.recipes.recipe import Config, Recipe, component, compose, engine, preprocessing, transform

_FINE_TUNING_STEPS, _FINE_TUNING_RATE, _LEARNING_RATE = 300, 0.0005, 0.002
# An expression, since no component of ours can be reached when it matters.
_FIND_PACKAGE = (
    "$__import__('pydoc').locate('common.DgsegError') or __import__('sys').exit("
    "'dgseg: Its package is named common, but under that name Python finds {}. Rename your own folder or file of that "
    "name, or run from another folder. If you have none, install dgseg.'.format(__import__('pydoc').locate('common')))"
)


def configs(recipe: Recipe) -> dict[str, Config]:
    """Each config but the metadata, under its file's name."""
    files = {
        "train.json": _train(recipe),
        "evaluate.json": _evaluate(recipe),
        "inference.json": _inference(recipe),
        "multi_gpu_train.json": {
            "+initialize": [engine("join_processes", device="@device")],
            "finalize": [engine("leave_processes")],
        },
    }
    overlays = {"paper.json": recipe.paper, "paper_cpu.json": recipe.paper_cpu}
    return files | {name: overlay for name, overlay in overlays.items() if overlay}


def model(recipe: Recipe) -> Config:
    """What every config holds alike, since MONAI resolves another file's path against the working directory."""
    slices = {"context_slices": "$@network_def#backbone.in_channels // @task.num_channels"}
    return {
        "patch_size": list(recipe.patch_size),
        "task": component("common.data.Task", **recipe.task),
        "network_def": component(
            "common.methods.build_network",
            method=recipe.method,
            backbone=recipe.backbone,
            num_classes=len(recipe.task["label_values"]),
            num_sites=recipe.num_sites,
            options={},
            as_published=False,
        ),
        **(slices if recipe.works_on_slices else {}),
        "preprocessing": preprocessing(*recipe.preprocessing),
        "inferer": recipe.inferer,
        "postprocessing": compose(*recipe.postprocessing),
    }


def _config(name: str, run_id: str, entries: Config, *, work: str, initialize: Sequence[Config] = ()) -> Config:
    return {
        "bundle_root": engine("find_bundle_root"),
        "dataset_dir": None,
        "output_dir": None,
        "device": "auto",
        "precision": "auto",
        **entries,
        "invocation": engine(
            "check_invocation", _requires_=_FIND_PACKAGE, bundle_root="@bundle_root", config=name, run_id=run_id
        ),
        "initialize": ["@invocation", *initialize],
        run_id: work,
        "run": f"@{run_id}",
    }


def _predictor(**arguments: object) -> Config:
    parts = {name: f"@{name}" for name in ("network", "task", "preprocessing", "inferer", "postprocessing", "hardware")}
    return {
        "hardware": engine("Hardware", device="@device", precision="@precision"),
        "predictor": engine("Predictor", **parts, **arguments),
    }


def _stored_network() -> Config:
    return {"network": "@network_def", "weights": engine("load_weights", _mode_="callable", bundle_root="@bundle_root")}


def _evaluator(recipe: Recipe, **arguments: object) -> Config:
    shared = {"output_dir": "@output_dir", "one_way_asd": "@one_way_asd", "masks": "@keep_masks"}
    return engine("Evaluator", predictor="@predictor", **arguments, **shared, **recipe.scoring)


def _inference(recipe: Recipe) -> Config:
    entries = {
        "nifti": False,
        "previews": True,
        "probabilities": False,
        "masks": False,
        "rtstruct": False,
        "with_bundles": [],
        "series": None,
        **model(recipe),
        "measurements": [],
        **_stored_network(),
        "calibration": engine("load_calibration", bundle_root="@bundle_root"),
        **_predictor(
            measurements="@measurements",
            name=["@_meta_#name", "@_meta_#dgseg#model"],
            load_weights="@weights",
            calibration="@calibration",
        ),
        "dataset": engine(
            "list_inputs",
            sources="@dataset_dir",
            kind="@task#kind",
            output_dir="@output_dir",
            channels="$@task.channels",
        ),
        "evaluator": engine(
            "Segmenter",
            predictor="@predictor",
            inputs="@dataset",
            output_dir="@output_dir",
            nifti="@nifti",
            previews="@previews",
            probabilities="@probabilities",
            masks="@masks",
            rtstruct="@rtstruct",
            with_bundles="@with_bundles",
            series="@series",
            config="@invocation",
        ),
    }
    return _config("inference.json", "inference", entries, work="$@evaluator.run()")


def _evaluate(recipe: Recipe) -> Config:
    entries = {
        "sites": None,
        "one_way_asd": False,
        "keep_masks": False,
        **model(recipe),
        **_stored_network(),
        **_predictor(load_weights="@weights"),
        "survey": component("common.data.Survey", dataset_dir="@dataset_dir", task="@task", sites="@sites"),
        "dataset": "$@survey.cases_to_score()",
        "evaluator": _evaluator(recipe, cases="@dataset", training="@_meta_#dgseg#training", bundle="@bundle_root"),
    }
    return _config("evaluate.json", "evaluating", entries, work="$@evaluator.run()")


def _train(recipe: Recipe) -> Config:
    entries = {
        **_training_settings(recipe),
        **model(recipe),
        "network": component(
            "common.methods.build_network",
            method="@method",
            backbone="@network_def#backbone",
            num_classes="$@task.num_classes",
            num_sites="$len(@train#dataset.sites)",
            options="@network_def#options",
            encoder_weights="$None if @init_from else @encoder_weights",
            as_published="@as_published",
        ),
        "loss": component("common.losses.SegmentationLoss", batch_dice=recipe.batch_dice),
        "optimizer": component(
            "torch.optim.AdamW", _mode_="callable", lr="@learning_rate", weight_decay=0.05, fused=True
        ),
        "schedule": engine("PolynomialDecay", power=1.0, warm_up=0.05),
        "augmentation": compose(*recipe.augmentation),
        **_predictor(),
        **_run(),
        "train": _training_section(recipe),
        "validate": {
            "dataset": component("Dataset", data="$@split.validation"),
            "evaluator": engine("Validator", predictor="@predictor", cases="$@validate#dataset.data"),
        },
        "calibrator": engine(
            "Calibrator",
            predictor="@predictor",
            training="$@train#dataset.data",
            validation="$@validate#dataset.data",
            most_cases=recipe.calibration_cases,
            start="@start",
            is_wanted="@calibrate",
        ),
        "bundle_writer": engine(
            "BundleWriter",
            network="@network",
            bundle_root="@bundle_root",
            folder="$@run_folder.path / 'bundle'",
            training="@record",
            calibrator="@calibrator",
            config="@invocation",
        ),
        "test": {
            "evaluator": _evaluator(
                recipe,
                cases="$@split.source_test + @split.unseen",
                training="@record",
                replace=True,
                bundle="@bundle_writer#folder",
            )
        },
    }
    work = "$@run_folder.complete([@start, @train#trainer, @bundle_writer, @test#evaluator])"
    initialize = [engine("seed_weights", seed="@seed")]
    if not recipe.is_built_in:
        initialize.insert(0, component("common.recipes.plan_without_held_out", config="@invocation", split="@split"))
    return _config("train.json", "training", entries, work=work, initialize=initialize)


def _training_settings(recipe: Recipe) -> Config:
    return {
        "holdout": None,
        "within_site": None,
        "fold": 0,
        "method": "@network_def#method",
        "as_published": False,
        "seed": 0,
        "init_from": None,
        "max_steps": f"${_FINE_TUNING_STEPS} if @init_from else {recipe.max_steps}",
        "batch_size": recipe.batch_size,
        "learning_rate": f"${_FINE_TUNING_RATE} if @init_from else {_LEARNING_RATE}",
        "encoder_weights": recipe.encoder_weights,
        "validation_fraction": 0.1,
        "test_fraction": 0.0,
        "val_interval": 1,
        "keep": recipe.keep,
        "calibrate": True,
        "checkpoint_seconds": 30,
        "cache_limit_gb": 4,
        "one_way_asd": False,
        "keep_masks": False,
    }


def _run() -> Config:
    settings = ("survey", "holdout", "validation_fraction", "test_fraction", "seed", "within_site", "fold")
    return {
        "survey": component(
            "common.data.Survey", dataset_dir="@dataset_dir", task="@task", cache_limit_gb="@cache_limit_gb"
        ),
        "split": component("common.data.Split", **{name: f"@{name}" for name in settings}, fewest_validation=2),
        "run_folder": engine("RunFolder", output_dir="@output_dir", split="@split", config="@invocation"),
        "start": engine("StartingPoint", network="@network", bundle="@init_from", split="@split"),
        "record": {
            "method": "@method",
            "seed": "@seed",
            "steps": "@train#trainer#max_steps",
            "sites": "$@train#dataset.sites",
            "source_sites": "$@start.source_sites",
            "init_from": "$@start.model",
            "cases": "$len(@train#dataset)",
        },
    }


def _training_section(recipe: Recipe) -> Config:
    added = recipe.training_preprocessing
    slices = {"context_slices": "@context_slices"} if recipe.works_on_slices else {}
    return {
        "preprocessing": compose("@preprocessing", *added) if added else "@preprocessing",
        "dataset": component(
            "common.data.CaseCache",
            data="$@split.train",
            transform="@train#preprocessing",
            wrap=transform("AlignedPreprocessing", _mode_="callable"),
            limit_gb="@cache_limit_gb",
            spill_dir="$@run_folder.path",
            memory="$@survey.prepared",
        ),
        "sampler": component(
            "common.data.PatchSampler",
            dataset="@train#dataset",
            batch_size="@batch_size",
            patch_size="@patch_size",
            **{"balance_sites": True, **recipe.sampler, **slices},
        ),
        # MONAI's check of a bundle's properties asks for this. Training calls the network itself.
        "inferer": component("SimpleInferer"),
        "handlers": [
            component("ValidationHandler", validator="@validate#evaluator", interval="@val_interval"),
            engine("Progress", log_dir="$@run_folder.path / 'tensorboard'", validator="@validate#evaluator"),
            engine(
                "Checkpoints",
                path="$@run_folder.path / 'checkpoint.pt'",
                validator="@validate#evaluator",
                keep="@keep",
                seconds="@checkpoint_seconds",
            ),
        ],
        "trainer": engine(
            "Trainer",
            _requires_="@start",
            network="@network",
            sampler="@train#sampler",
            augmentation="@augmentation",
            loss_function="@loss",
            optimizer="@optimizer",
            schedule="@schedule",
            max_steps="@max_steps",
            max_epochs=recipe.validations,
            hardware="@hardware",
            seed="@seed",
            encoder_rate=recipe.encoder_rate,
            max_gradient_norm=12,
            train_handlers="@train#handlers",
        ),
    }
