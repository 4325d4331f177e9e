PYTHON ?= python3
DETECTOR_DATA ?= data
VENV ?= .venv
PEERS ?= .venv-peers
BIN = $(VENV)/bin
export DETECTOR_DATA

.PHONY: demo quick test lint models bench

demo: $(VENV)/.installed
	$(BIN)/python -m scripts.demo

quick: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto -m "not slow"

test: $(VENV)/.dev
	$(BIN)/python -m pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

models: $(VENV)/.installed
	$(BIN)/pip install --quiet -e '.[models]'
	$(BIN)/python -m scripts.build_models

bench: $(VENV)/.installed $(PEERS)/.installed
	$(BIN)/pip install --quiet -e '.[bench]'
	for part in jobs peers models running tracking site yolo training objects export label classify inversion; do \
	  DETECTOR_PEERS=$(PEERS)/bin/python $(BIN)/python -m scripts.bench_$$part || exit 1; \
	done

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

# OpenCV 4 cannot share an environment with OpenCV 5. dlib-bin is the fastest build of dlib.
$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet 'opencv-python-headless<5' dlib-bin onnxruntime openvino
	touch $@
