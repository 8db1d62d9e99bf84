# Every target sets up $(VENV) by itself. With `VENV=` nothing is installed: $(PYTHON) is used as it is, on the
# sources in this tree, which suits an offline GPU host that already has the dependencies.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= auto
SELECTED ?= not slow
BENCH ?= gemm grouped_gemm examples launch
ROWS ?= kernels matmul compile shapes fp8 grouped moe

ifeq ($(VENV),)
  PY := $(PYTHON)
  export PYTHONPATH := $(CURDIR)/python:$(CURDIR)/dialect:$(CURDIR)/lowering$(if $(PYTHONPATH),:$(PYTHONPATH))
else
  PY := $(VENV)/bin/python
endif
installed = $(if $(VENV),$(VENV)/.installed-$(1))
INSTALLED := $(call installed,dev)

# Python compiles a module when it is first imported, and keeps the result for the tests' many processes.
unexport PYTHONDONTWRITEBYTECODE

# A handle to an erased MLIR op may read another op without a sign. Poisoning freed memory makes that a crash.
POISON := GLIBC_TUNABLES=glibc.malloc.tcache_count=0 MALLOC_PERTURB_=165
LIT := $(POISON) $(PY) -c 'import lit.main; lit.main.main()' --verbose --succinct --no-progress-bar
# The workers fill the cores, so torch and BLAS get no threads. A worker takes a run of neighbouring tests, which share
# their compiled kernels, and steals from the others once it is done.
PYTEST := $(POISON) OMP_NUM_THREADS=1 $(PY) -m pytest -q --dist worksteal

.PHONY: test test-all install quick lint lit pytest test-gpu sanitize demo bench table on-gpu docs site format hooks lock
.NOTPARALLEL:

test: lint lit pytest

test-all: SELECTED :=
test-all: test

install: $(INSTALLED)

# Under a minute on two cores. The examples go through every stage and the simulator, on each kind of MMA.
QUICK_LIT := pipeline_loops|split_roles|assign_layouts|select_mma|in_flight|(infer|verify)/hazards|lowering/pipeline
QUICK_PYTEST := test/language/test_translation.py test/language/test_errors.py \
  test/sim/hazards/test_hazards.py test/test_reference_pages.py \
  test/test_examples.py -k 'not test_examples or (small_tiles and (sm_80 or sm_90a or moe_gemm))'
quick: $(INSTALLED)
	$(LIT) test --filter '$(QUICK_LIT)'
	$(PYTEST) -n 2 $(QUICK_PYTEST)

lint: $(INSTALLED)
	$(PY) -m ruff format --check .
	$(PY) -m ruff check .
	$(PY) -m mypy
	$(PY) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()'

lit: $(INSTALLED)
	$(LIT) test $(ARGS)

pytest: $(INSTALLED)
	$(PYTEST) -n $(JOBS) -m '$(SELECTED)' $(ARGS)

# Only the tests that need a GPU. Here a missing GPU is a failure, not a reason to skip.
test-gpu: $(INSTALLED)
	$(PYTEST) -n $(JOBS) --maxprocesses 8 -m gpu --require-gpu $(ARGS)
	$(LIT) $$(grep -rl --include='*.mlir' --include='*.test' 'REQUIRES:.*gpu' test)

# The examples under the CUDA toolkit's checker. The only driver calls that fail are those in which cuda-python probes
# for newer functions. racecheck misreads the rings of sm_90a.
SANITIZER := compute-sanitizer --report-api-errors no --error-exitcode 1
EXAMPLES := $(PY) -m pytest -q -m gpu --require-gpu test/test_examples.py
sanitize: $(INSTALLED)
	$(SANITIZER) --tool memcheck $(EXAMPLES)
	$(SANITIZER) --tool synccheck $(EXAMPLES)
	$(SANITIZER) --tool racecheck $(EXAMPLES) -k 'sm_80 or sm_89'

demo: $(INSTALLED)
	$(PY) examples/fp8_gemm.py $(ARGS)

# BENCH names files of benchmarks/. Those that are not there by default need vLLM, or no GPU.
bench: $(INSTALLED)
	set -e; for name in $(BENCH); do $(PY) benchmarks/$$name.py $(ARGS); echo; done

# Users' kernels and the GEMMs beside their peers, a row at a time. fp8 and grouped need DeepGEMM, and moe vLLM.
ROW_shapes := benchmarks/gemm_shapes.py --seed 3 --count 48 --unaligned 0
ROW_fp8 := benchmarks/gemm.py --suite large --suite small
ROW_grouped := benchmarks/grouped_gemm.py --suite contiguous --suite masked
ROW_moe := benchmarks/moe.py --only layer fp8
table: $(INSTALLED)
	set -e; $(foreach row,$(ROWS),$(PY) $(or $(ROW_$(row)),-m benchmarks.kernels --row $(row)) $(ARGS);)

# Everything that needs a GPU, on whatever card is present.
on-gpu: test-gpu bench

docs: $(INSTALLED)
	$(PY) -m tilewright_dialect.reference > docs/dialect.md
	$(PY) -m tilewright_lowering.reference > docs/passes.md

site: $(call installed,site)
	$(PY) -m mkdocs build --strict $(ARGS)

format: $(INSTALLED)
	$(PY) -m ruff check --fix-only .
	$(PY) -m ruff format .

hooks: $(INSTALLED) $(call installed,hooks)
	$(PY) -m pre_commit install

# Keeps each pin that pyproject.toml still allows. ARGS=--upgrade moves them all to the newest release.
# uv is not installed through the lock, which may be out of date here.
lock: $(if $(VENV),$(PY))
	$(if $(VENV),$(PY) -m pip install --quiet uv)
	$(PY) -m uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --quiet \
	  --custom-compile-command 'make lock' --output-file constraints.txt $(ARGS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.installed-%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(PY) -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	touch $@
