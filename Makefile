PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test demo

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy common
	$(BIN)/pytest -q

demo: install
	rm -rf demo
	$(BIN)/dgseg prepare phantom-prostate demo/data
	$(BIN)/python -m monai.bundle run training --config_file bundles/prostate_mri/configs/train.json \
		--dataset_dir demo/data --output_dir demo/run --holdout synthetic_d --max_steps 200
	$(BIN)/dgseg predict demo/run/bundle demo/data/synthetic_d/images -o demo/predictions
	@echo "Pictures of the unseen synthetic site, prediction against label: demo/run/previews"
