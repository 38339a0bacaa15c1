PYTHON ?= python3
BIN := .venv/bin

.PHONY: install deploy test demo

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

deploy: .venv-deploy/installed

# Hard links give it .venv's torch with no download and no space. pip replaces files and never edits them,
# so what is installed in one environment does not reach the other.
.venv-deploy/installed: .venv/installed
	rm -rf .venv-deploy
	$(BIN)/python -m venv --without-pip .venv-deploy
	cp --archive --link .venv/lib .venv-deploy
	.venv-deploy/bin/python -m pip install --quiet --editable ".[deploy]"
	@# Holoscan finishes its installation at Python's next start, which must be by a user who can write here.
	.venv-deploy/bin/python -m common.deploy --help >/dev/null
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
