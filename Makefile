VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
OUT ?= outputs/quickstart
HPD ?= outputs/hpd
RETROFIT ?= outputs/granite-srswa
# DATA_ARGS, TRAIN_ARGS and EVAL_ARGS reach the quickstart's stages, and TEST_ARGS reaches pytest.
EVALUATE = $(PYTHON) -m eval bench=marathon bench.min_pages=20 bench.max_pages=24 model=$(OUT)/model \
	out=$(OUT)/eval blank_control=true $(EVAL_ARGS)

.PHONY: install quickstart nano granite granite-srswa shipped-adapter hpd fixture fixture-hpd test test-data test-fast test-slurm gpu gpu-bundle lint docs reference constraints

install: $(VENV)/.installed

# pip fetches torch, because it honours the machine's own choice of build. uv is much faster for the rest.
# Without bytecode, each command would start 15 s later wherever Python may not write it.
# Last come an OpenCV that needs no libGL, over the one that PaddleOCR names, and rapidocr.
# Its wheel holds the very PP-OCR files that ucr would download, so the tests need no network for them.
$(VENV)/.installed: pyproject.toml constraints.txt
	@python3 -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ucr needs python3 to be 3.11 or newer")'
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-deps $$(grep -E '^(torch|uv)==' constraints.txt)
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --compile-bytecode --constraint constraints.txt \
		--editable '.[train,kernels,label,docs,dev]'
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --compile-bytecode --constraint constraints.txt \
		--no-deps --reinstall opencv-contrib-python-headless rapidocr
	touch $@

quickstart: install
	@printf '\n1/4 Synthesise pages, and join them into samples\n'
	$(PYTHON) -m data_synth +recipe=quickstart out=$(OUT)/data $(DATA_ARGS)
	@printf '\n2/4 Teach a base model to read: the encoder, then the decoder under R-SWA\n'
	$(PYTHON) -m train +exp=nano_encoder data=$(OUT)/data out=$(OUT)/encoder $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=nano_base model=$(OUT)/encoder/model data=$(OUT)/data out=$(OUT)/base $(TRAIN_ARGS)
	@printf '\n3/4 Continue its decoder under SR-SWA, on packed multi-page rows\n'
	$(PYTHON) -m train +exp=nano_srswa model=$(OUT)/base/model data=$(OUT)/data out=$(OUT) $(TRAIN_ARGS)
	@printf '\n4/4 Evaluate on unseen, longer documents (exit code 1 means a page was cut off; the table says so)\n'
	@echo $(EVALUATE)
	@$(EVALUATE) || { test $$? = 1 && test $(OUT)/eval/metrics.json -nt $(OUT)/model/config.json; }
	@printf '%s\n' 'Model:  $(OUT)/model, with metrics.jsonl, loss.png and wandb/ beside it' '' \
		'Next, after `source $(VENV)/bin/activate`:' \
		'  parse with it       ucr parse $(OUT)/eval/suite/images/marathon-000 --model $(OUT)/model -o out' \
		'  parse a real PDF    ucr parse paper.pdf -o out' \
		'  try longer books    python -m eval bench=marathon' \
		'  try another rule    python -m train +exp=nano_srswa attention=rswa model=$(OUT)/base/model data=$(OUT)/data'

# The best nano recipe, and then the model from which the ablations go on (docs/sweeps.md).
nano: install
	$(PYTHON) -m data_synth +recipe=quickstart out=outputs/nano/prose
	$(PYTHON) -m data_synth +recipe=nano rotated_share=0.12 min_pages=5 max_pages=8 out=outputs/nano/tables
	$(PYTHON) -m data_synth +recipe=nano rotated_share=1 pages=4000 seed=1 out=outputs/nano/turned
	$(PYTHON) -m data_synth +recipe=nano rotated_share=0.03 min_pages=6 max_pages=10 pages=6000 seed=2 out=outputs/nano/long
	$(PYTHON) -m train +exp=best_encoder out=outputs/nano/encoder $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=best_base out=outputs/nano/base $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=best_routers out=outputs/nano/routers $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=best_srswa out=outputs/nano/srswa $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=best_settle out=outputs/nano $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=ablation_base out=outputs/nano/rswa $(TRAIN_ARGS)

# The trained model that the tests use.
fixture: nano
	cp outputs/nano/model/* tests/data/nano/

# What the sweeps `granite` and `granite_sieve` need: pages of R packages' vignettes, and distilled routers for each seed.
# R_LIBRARIES holds the packages named here.
# Labelling exits with 1 if the model loops on a page, which is then named and left out.
R_LIBRARIES ?= /usr/lib/R/site-library /usr/lib/R/library
vignettes = $(foreach package,$(1),$(or $(sort $(wildcard $(R_LIBRARIES:%=%/$(package)/doc/*.pdf))), \
	$(error the R package $(package) is not in R_LIBRARIES=$(R_LIBRARIES); install it with its vignettes)))
granite: install
	$(PYTHON) -m benchmarks.prose_pages --pages 30 --out outputs/granite/pages \
		$(call vignettes,partykit party coin vcd Formula)
	$(PYTHON) -m benchmarks.prose_pages --pages 16 --out outputs/granite/unseen --excerpts outputs/granite/excerpts \
		$(call vignettes,zoo lmtest strucchange xts AER rpart)
	$(PYTHON) -m data_synth +recipe=label inputs=outputs/granite/pages out=outputs/granite/labelled \
		labeller=ibm-granite/granite-docling-258M dtype=bfloat16 eval_share=0 keep_disagreeing=true || test $$? = 1
	for seed in 0 1 2; do \
		$(PYTHON) -m train +exp=ablation_granite seed=$$seed out=outputs/granite/distilled/$$seed || exit; \
	done

# granite-docling under SR-SWA, from real PDFs to scores on works that it has not seen (docs/retrofit.md).
# Every stage resumes. WORKS_ARGS=--whole takes all pages of the training works, for a GPU.
# The adapter learns to read as the original does, mistakes included, so pages that disagree are kept.
# Exit code 1 means that a model looped on a page: labelling leaves that page out, and the scores count it.
GRANITE = ibm-granite/granite-docling-258M
TUNE = $(PYTHON) -m train +exp=granite_srswa data=$(RETROFIT)/joined trainer.feature_cache=$(RETROFIT)/features \
	$(TRAIN_ARGS)
read = $(PYTHON) -m ucr parse $(3) --model $(2) -o $(RETROFIT)/parsed/$(1) --no-check \
	--feature-cache $(RETROFIT)/features || test $$? = 1
# $(call vary,NAME,ADAPTER,KEY,VALUE) copies an adapter, with one setting of its attention changed.
vary = mkdir -p $(RETROFIT)/$(1) && cp $(RETROFIT)/$(2)/*adapter* $(RETROFIT)/$(1) && \
	sed -E 's/"$(3)": [0-9]+/"$(3)": $(4)/' $(RETROFIT)/$(2)/ucr_adapter.json > $(RETROFIT)/$(1)/ucr_adapter.json
SHORT_WORKS = $(RETROFIT)/held_out/sandwich*.pdf $(RETROFIT)/held_out/R-intro*.pdf
granite-srswa: install
	$(PYTHON) -m benchmarks.works --out $(RETROFIT) $(WORKS_ARGS)
	$(PYTHON) -m data_synth +recipe=label inputs=$(RETROFIT)/train out=$(RETROFIT)/labelled labeller=$(GRANITE) \
		tables=ppocr feature_cache=$(RETROFIT)/features eval_share=0 keep_disagreeing=true || test $$? = 1
	$(PYTHON) -m data_synth +recipe=join inputs=$(RETROFIT)/labelled out=$(RETROFIT)/joined \
		single_share=0.4 max_pages=2 consecutive_share=1 keep_disagreeing=true
	$(TUNE) out=$(RETROFIT)/tuned
	$(call vary,adapter,tuned/adapter,window,512)
	$(call read,tuned,$(RETROFIT)/adapter,$(RETROFIT)/held_out/*.pdf)
	$(call read,original,$(GRANITE),$(RETROFIT)/held_out/*.pdf)
	@printf '\nThe same with one part changed or left out\n'
	$(call read,window_256,$(RETROFIT)/tuned/adapter,$(SHORT_WORKS) --pages 1-4)
	$(call vary,k6,adapter,top_k,6)
	$(call read,k6,$(RETROFIT)/k6,$(SHORT_WORKS) --pages 1-4)
	$(call vary,k64,adapter,top_k,64)
	$(call read,k64,$(RETROFIT)/k64,$(SHORT_WORKS) --pages 1-4)
	$(TUNE) out=$(RETROFIT)/distilling trainer.max_steps=0
	$(call vary,distilled,distilling/adapter,window,512)
	$(call read,distilled,$(RETROFIT)/distilled,$(SHORT_WORKS) --pages 1-4)
	$(TUNE) out=$(RETROFIT)/untrained trainer.max_steps=0 sieve.distil_steps=0 attention.window=512
	$(call read,untrained,$(RETROFIT)/untrained/adapter,$(SHORT_WORKS) --pages 1-2)
	$(call vary,untrained_k64,untrained/adapter,top_k,64)
	$(call vary,nothing_dropped,untrained_k64,window,8192)
	$(call read,nothing_dropped,$(RETROFIT)/nothing_dropped,$(SHORT_WORKS) --pages 1-4)
	$(PYTHON) -m benchmarks.retrofit $(RETROFIT)/held_out --json $(RETROFIT)/scores.json \
		$(addprefix $(RETROFIT)/parsed/,original tuned window_256 k6 k64 distilled untrained nothing_dropped)

shipped-adapter: granite-srswa
	cp $(RETROFIT)/adapter/* ucr/adapters/granite-srswa/

# HPD-Parsing's three stages in miniature, from the quickstart's model (docs/hpd.md).
HPD_DATA = 'data=[{path:$(HPD)/notes,weight:3},{path:$(OUT)/data,weight:1}]'
hpd: quickstart
	$(PYTHON) -m data_synth +recipe=notes out=$(HPD)/notes
	$(PYTHON) -m data_synth +recipe=hard out=$(HPD)/hard
	$(PYTHON) -m data_synth +recipe=hard seed=8 pages=200 eval_share=0 out=$(HPD)/unseen
	$(PYTHON) -m train +exp=nano_hpd_serial model=$(OUT)/model $(HPD_DATA) out=$(HPD)/serial $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=nano_hpd_fork model=$(HPD)/serial/model $(HPD_DATA) out=$(HPD)/fork $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=nano_hpd_settle model=$(HPD)/fork/model $(HPD_DATA) out=$(HPD)/settle $(TRAIN_ARGS)
	$(PYTHON) -m train +exp=nano_hpd_rl model=$(HPD)/settle/model data=$(HPD)/hard out=$(HPD)/rl $(TRAIN_ARGS)
	$(PYTHON) benchmarks/forks.py --serial $(HPD)/serial/model --forked $(HPD)/settle/model
	$(PYTHON) benchmarks/rewards.py --before $(HPD)/settle/model --after $(HPD)/rl/model --data $(HPD)/unseen

fixture-hpd: hpd
	$(PYTHON) -c "import pathlib, ucr; from ucr.model.loading import save_model; \
		save_model(ucr.load_model('$(HPD)/settle/model').bfloat16(), pathlib.Path('$(HPD)/bf16'))"
	cp $(HPD)/bf16/* tests/data/nano_hpd/

test: install
	$(PYTHON) -m pytest -n 2 --dist worksteal $(TEST_ARGS)

# Fetches the outside test files that have a public source. FETCH_ARGS reaches the script.
test-data: install
	$(PYTHON) scripts/fetch_test_data.py $(FETCH_ARGS)

test-fast: install
	$(PYTHON) -m pytest -n 2 -m 'not slow' $(TEST_ARGS)

# Data jobs, the training script and a sweep on a real Slurm of one node. The script says what it needs.
test-slurm: install
	scripts/one_host_slurm.sh $(PYTHON) -m pytest tests/slurm/checks.py $(TEST_ARGS)

# Tests and benchmarks on a GPU, into outputs/gpu/report.json (docs/gpu.md). GPU_ARGS reaches the script.
gpu: install
	$(PYTHON) scripts/gpu.py --no-bundle $(GPU_ARGS)

# The packages that the same script needs on a machine without a network, into bundle/.
gpu-bundle: install
	$(PYTHON) scripts/gpu_bundle.py $(BUNDLE_ARGS)

lint: install
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Builds the manual as a site, into outputs/site/. A broken link or anchor fails the build.
docs: install
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build --strict

# Writes the manual's pages of config keys and commands again, after a change to a key or a --help text.
reference: install
	PYTHONPATH=scripts $(PYTHON) -m manual.reference

# Records what is installed. Triton must stay the version that torch's CUDA build pins, beside a CPU build too.
constraints:
	{ echo '# The versions that the tests ran with, from `make constraints`.'; \
	$(VENV)/bin/uv pip freeze --quiet --python $(VENV) --exclude-editable \
		| grep -Ev '^(pip|nvidia-.*|cuda-.*)==' | sed 's/+.*//'; } > constraints.txt
