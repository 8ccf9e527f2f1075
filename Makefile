# Every target builds .venv first if it needs to. `make help` lists them.

PYTHON ?= python3
# JAX=installed keeps the jax, jaxlib and numpy that PYTHON has, such as Colab's.
JAX ?= tested
VENV ?= $(if $(filter installed,$(JAX)),.venv-installed-jax,.venv)
BIN := $(VENV)/bin
# PyTorch's CUDA libraries would overwrite JAX's, so the LoRA example's reference lives apart.
TORCH_VENV ?= $(VENV)-torch
# Without a card, JAX reports an error at every start if it finds the GPU's compiler.
GPU_VENV ?= .venv-gpu-compiler
STUDIES := mnist svhn cifar10 cifar100 batchnorm linear

# The jax build for this machine's accelerator. Override with ACCELERATOR=cpu, cuda12, cuda13 or tpu.
ACCELERATOR ?= $(shell $(PYTHON) scripts/detect_accelerator.py)
INSTALL = $(PYTHON) scripts/install.py --jax $(JAX) --accelerator $(ACCELERATOR)

# A notebook's kernel names its own Matplotlib backend here, and $(VENV) does not have it.
unexport MPLBACKEND

# A shell expands no ~ after DATA_DIR= or inside quotes.
path = '$(subst ','\'',$(if $(filter ~/%,$(firstword $1)),$(HOME)$(patsubst ~/%,/%,$1),$1))'
OUT_FLAG = $(if $(OUT),--out $(call path,$(OUT)))
DATA_FLAG = $(if $(DATA_DIR),--data-dir $(call path,$(DATA_DIR)))
YES := 1 yes true
NO := 0 no false
QUICK_FLAG = $(if $(filter $(YES),$(QUICK)),--quick)

TARGETS := help install constraints demo test check-device check-gpu lint docs notebook map \
    lora benchmark benchmark-networks record reproduce
.PHONY: $(TARGETS)

# The variables that each target reads. Make itself ignores any other, and starts its first target
# before it looks at the second, so a typing error could start the wrong study.
SHARED := PYTHON JAX ACCELERATOR VENV TORCH_VENV GPU_VENV
READS.constraints := ARGS
READS.demo := OUT
READS.test := ARGS
READS.check-device := QUICK OUT
READS.check-gpu := ARGS
READS.map := DATA_DIR OUT ARGS
READS.lora := DATA_DIR OUT ARGS
READS.benchmark := TORCH
READS.benchmark-networks := ARGS
READS.record := DATA_DIR ARGS
READS.reproduce := QUICK DATA_DIR OUT ARGS

GOALS := $(or $(MAKECMDGOALS),help)
KNOWN := $(strip $(foreach goal,$(GOALS),$(READS.$(patsubst reproduce-%,reproduce,$(goal)))) $(SHARED))
GIVEN := $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name)))
$(foreach goal,$(filter-out $(TARGETS) $(STUDIES:%=reproduce-%),$(GOALS)),\
    $(if $(findstring /.installed,$(goal)),,$(error There is no target $(goal). `make help` lists them)))
$(foreach name,$(filter-out $(KNOWN),$(GIVEN)),\
    $(error `make $(GOALS)` takes no $(name). It takes $(KNOWN). An environment variable goes before `make`))
$(foreach name,QUICK TORCH,$(if $(and $(filter $(name),$(KNOWN)),$(filter-out $(YES) $(NO),$($(name)))),\
    $(error $(name) must be one of $(YES) $(NO), not $($(name)))))

help reproduce:
	@echo "make demo              tuned standard against evolutional dropout, on two small tasks"
	@echo "make test              run the tests"
	@echo "make check-device      test and time the layers and the networks on your GPU or TPU"
	@echo "                       options: QUICK=1 OUT=folder, and ACCELERATOR=cpu for the CPU"
	@echo "make check-gpu         compile the layers and the training loops for GPUs; needs no card"
	@echo "make lint              run ruff, mypy and import-linter"
	@echo "make docs              build the manual as a site, in build/site"
	@echo "make notebook          run the notebook, and store its outputs in it"
	@echo "make map               rebuild the map of where the method helps; about an hour"
	@echo "make lora              fine-tune a pretrained transformer with each kind of dropout"
	@echo "make benchmark         measure the layers, a transformer's step and the linear model"
	@echo "                       TORCH=1 adds benchmark-networks, which times the networks beside PyTorch"
	@echo "make record            run and record the paper's network studies; for a GPU"
	@echo "make install           only build $(VENV)"
	@echo "make constraints       refresh the tested versions in constraints.txt"
	@echo "make reproduce-STUDY   redraw one of the paper's figures: $(STUDIES)"
	@echo "                       options: QUICK=1 DATA_DIR=folder OUT=folder ARGS='--tuned --estimate'"
	@echo "Every target takes PYTHON=python3.13, and JAX=installed to keep that Python's own jax."

install: $(VENV)/.installed

# It installs only uv, since the old pins may no longer fit pyproject.toml.
constraints:
	@$(PYTHON) scripts/install.py $(VENV) --empty
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip compile pyproject.toml --extra test --extra lint --extra docs --extra lora \
	    --group tooling --universal --python-version 3.11 --upgrade --no-annotate --quiet \
	    --custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

demo: $(VENV)/.installed
	@$(BIN)/edropout demo $(OUT_FLAG)

reproduce-%: $(VENV)/.installed
	@$(BIN)/edropout reproduce $* $(QUICK_FLAG) $(DATA_FLAG) $(OUT_FLAG) $(ARGS)

# The tests spend their time compiling. XLA's own passes still run, but not LLVM's.
test: export XLA_FLAGS ?= --xla_backend_optimization_level=0
test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -ra --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# A CPU that was only detected is no reason to pass.
check-device: $(VENV)/.installed-check-device
	@$(BIN)/python -m experiments.check_device $(QUICK_FLAG) $(OUT_FLAG) \
	    $(if $(filter ACCELERATOR,$(GIVEN)),$(if $(filter cpu,$(ACCELERATOR)),--cpu))

check-gpu: $(GPU_VENV)/.installed
	$(GPU_VENV)/bin/python -m pytest tests/gpu_compiler.py --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

notebook: $(VENV)/.installed-test
	$(BIN)/python scripts/store_notebook_outputs.py

map: $(VENV)/.installed-lora
	$(BIN)/python -m experiments.map $(DATA_FLAG) $(OUT_FLAG) $(ARGS)
	$(BIN)/python -m experiments.map.prediction $(DATA_FLAG)

lora: $(VENV)/.installed-lora $(TORCH_VENV)/.installed
	$(TORCH_VENV)/bin/python -m pip install --quiet transformers
	$(BIN)/python -m experiments.lora --torch-python $(TORCH_VENV)/bin/python $(DATA_FLAG) $(OUT_FLAG) $(ARGS)

benchmark: $(VENV)/.installed $(if $(filter $(YES),$(TORCH)),benchmark-networks)
	$(BIN)/python -m experiments.benchmarks.layer
	$(BIN)/python -m experiments.benchmarks.memory
	$(BIN)/python -m experiments.benchmarks.step
	$(BIN)/python -m experiments.benchmarks.linear

benchmark-networks: $(VENV)/.installed $(TORCH_VENV)/.installed
	$(BIN)/python -m experiments.benchmarks.networks --torch-python $(TORCH_VENV)/bin/python $(ARGS)

record: $(VENV)/.installed
	for study in cifar100 mnist cifar10 batchnorm svhn; do \
	    $(BIN)/python -m experiments.record_study $$study $$study $(DATA_FLAG) $(ARGS) || exit; \
	done

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("edropout needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.13")'
	@$(INSTALL) $(VENV)
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	@$(INSTALL) $(VENV) --extra $*
	@touch $@

$(GPU_VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py $(GPU_VENV) --extra test,gpu-compiler
	@touch $@

$(TORCH_VENV)/.installed:
	@$(PYTHON) scripts/install.py $(TORCH_VENV) --empty
	$(TORCH_VENV)/bin/python -m pip install --quiet torch numpy
	@touch $@
