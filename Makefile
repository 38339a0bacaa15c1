PYTHON ?= python3
BIN := .venv/bin

.PHONY: install deploy test demo speed

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

deploy: .venv-deploy/installed

# Hard links give an environment .venv's torch with no download and no space. pip replaces files and never edits
# them, so what is installed in one environment does not reach the other.
define copy_environment
	rm -rf $(@D)
	$(BIN)/python -m venv --without-pip $(@D)
	cp --archive --link .venv/lib $(@D)
endef

.venv-deploy/installed: .venv/installed
	$(copy_environment)
	.venv-deploy/bin/python -m pip install --quiet --editable ".[deploy]"
	@# Holoscan finishes its installation at Python's next start, which must be by a user who can write here.
	.venv-deploy/bin/python -m common.deploy --help >/dev/null
	touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy common
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

demo: install
	rm -rf demo
	$(BIN)/dgseg prepare phantom-polyp demo/data
	$(BIN)/dgseg predict polyp demo/data/synthetic_d/images -o demo/predictions
	OMP_NUM_THREADS=1 $(BIN)/dgseg benchmark polyp demo/data -o demo/benchmark --device cpu,cpu \
		--methods dcac,srw --sources synthetic_a,synthetic_b --seeds 3 --max_steps 120 --patch_size '[64,64]' \
		--encoder_weights none --network_def#options '{"pairs": 32}' --train#trainer#max_epochs 1

# The second run limits dgseg and its peers to the instructions of an ordinary laptop.
speed: .venv-nnunet/installed deploy
	DGSEG_DATA="$(DATA)" $(BIN)/python benchmarks/speed.py $(PARTS)
	ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 DGSEG_DATA="$(DATA)" $(BIN)/python benchmarks/speed.py $(PARTS)

.venv-nnunet/installed: .venv/installed
	$(copy_environment)
	.venv-nnunet/bin/python -m pip install --quiet nnunetv2==2.8.1
	touch $@

# Rebuilds a built-in bundle's weights, as in `make weights-polyp DATA=polyp_data`.
SETTINGS = --test_fraction 0.1
weights-polyp: SETTINGS = --test_fraction 0.1 --max_steps 6400
weights-covid19_ct: SETTINGS = --max_steps 3000
weights-%: install
	$(BIN)/python -m monai.bundle run training --config_file bundles/$*/configs/train.json \
		--dataset_dir "$(DATA)" --output_dir runs/$* $(SETTINGS)
	$(BIN)/python tools/adopt_weights.py runs/$*/bundle bundles/$*
