# Every target sets up what it needs. docs/development.md describes them.

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BIN := $(CURDIR)/.deps/bin
LINT := $(CURDIR)/.deps-lint/bin
GGML := $(CURDIR)/.deps-ggml
CXX_FILES = $(shell git ls-files '*.cpp' '*.h' '*.cu' '*.cuh')

# $(call create_environment,FOLDER,FILE)
define create_environment
@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run make again."; exit 2; }
rm -rf $(1)
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix "$(CURDIR)/$(1)" --file $(2)
touch $(1)/.ready
endef

# $(call build_preset,PRESET,FOLDER,TARGETS)
define build_preset
"$(BIN)/cmake" --preset $(1) --log-level=WARNING
"$(BIN)/cmake" --build $(2) --parallel $(JOBS) --target $(3)
endef

# Lets .deps/bin/python import the package from build/.
link_package = echo "$(CURDIR)/build/python/site" > \
  "$$("$(BIN)/python" -c 'import site; print(site.getsitepackages()[0])')/guardbit.pth"

.PHONY: verify build test lint format real-model gpu-bundle test-full test-seeds test-nightly \
        test-asan test-no-cuda test-cuda-targets test-bundle test-audit test-fuzz test-package \
        test-third-party test-second-torch test-traced test-search test-diagnose test-formats \
        test-gate test-page test-slurm test-ggml test-ggml-cpu test-gpu test-from-source \
        test-libcxx test-arm clean
.NOTPARALLEL:

verify: .deps/.ready
	$(call build_preset,default,build,guardbit)
	build/guardbit run --device cpu --device sim --require-baseline

build: .deps/.ready
	$(call build_preset,default,build,product)
	$(link_package)

test: .deps/.ready
	$(call build_preset,default,build,all)
	$(link_package)
	"$(BIN)/ctest" --test-dir build --parallel $(JOBS) --output-on-failure

lint: build .deps-lint/.ready
	@"$(LINT)/clang-format" --dry-run --Werror $(CXX_FILES)
	"$(LINT)/ruff" format --check
	"$(LINT)/ruff" check
	"$(LINT)/mypy"
	"$(LINT)/actionlint" -shellcheck "$(LINT)/shellcheck" examples/ci/github/workflows/*.yml .github/workflows/*.yml
	"$(LINT)/shellcheck" examples/ci/slurm/*.sh tests/examples/with_slurm.sh tools/sanitized.sh \
	  tests/package/*.sh tools/gpu_run.sh
	"$(LINT)/python" tools/tidy.py build --jobs $(JOBS)

format: .deps-lint/.ready
	@"$(LINT)/clang-format" -i $(CXX_FILES)
	"$(LINT)/ruff" format

real-model: build .deps-models/.ready
	.deps-models/bin/python tools/real_model.py build build/real-model

gpu-bundle: build
	PATH="$(BIN):$$PATH" tools/gpu_bundle.sh build build/guardbit-gpu.tar.gz

test-full: test test-seeds test-audit test-nightly real-model test-third-party test-package test-fuzz \
           test-traced test-search test-diagnose test-formats test-gate test-page test-slurm test-bundle \
           test-no-cuda test-cuda-targets test-asan test-second-torch test-ggml \
           test-from-source test-libcxx test-arm

test-audit: build
	build/guardbit audit --seeds 20 --jobs $(JOBS) --markdown

# In separate processes, because the first turns torch.compile off.
test-third-party: build .deps-models/.ready
	.deps-models/bin/python -m pytest tests/third_party/test_bitsandbytes.py
	.deps-models/bin/python -m pytest tests/third_party/test_transformers.py tests/third_party/test_blocks.py
	.deps-models/bin/python -m pytest tests/third_party/test_searches.py
	.deps-models/bin/python tests/third_party/opinfo.py

test-traced: build
	"$(BIN)/python" tests/python/same_verdicts.py build
	"$(BIN)/python" tests/python/from_one_example.py build
	GUARDBIT_SEEDS=20 "$(BIN)/python" -m pytest tests/python/test_fused_kernels.py

test-search: .deps/.ready
	$(call build_preset,default,build,product conditional_faults guardbit_simt)
	$(link_package)
	GUARDBIT_SEARCH_SECONDS=30 "$(BIN)/python" -m pytest tests/search/test_reported.py
	OMP_NUM_THREADS=1 "$(BIN)/python" tests/search/conditions.py 1000 70
	build/guardbit run tests/simt/cases --load build/libguardbit_simt.so --search 300 --jobs $(JOBS) \
	  --baselines build/searches/none --out build/searches/simt
	"$(BIN)/python" tests/search/no_false_alarm.py build

test-diagnose: build .deps-models/.ready
	.deps-models/bin/python -m pytest tests/third_party/test_diagnoses.py
	.deps-models/bin/python tests/third_party/planted_in_models.py 1000 100
	.deps-models/bin/python tests/third_party/cost_of_diagnosis.py

test-formats: build .deps-models/.ready
	.deps-models/bin/python -m pytest tests/third_party/test_block_formats.py
	OMP_NUM_THREADS=1 "$(BIN)/python" tests/blocks/cost.py

test-ggml-cpu: .deps/.ready .deps-ggml/.ready
	$(call build_preset,default -DGUARDBIT_LLAMA="$(GGML)",build,product)
	$(link_package)
	PYTHONPATH="$(GGML)/python" "$(BIN)/python" -m pytest tests/ggml/test_cpu.py tests/ggml/test_diagnose.py

test-ggml: test-ggml-cpu .deps-models/.ready
	.deps-models/bin/python -m pytest tests/ggml/test_backends.py

test-second-torch: build .deps-torch/.ready
	$(call build_preset,second-torch,build-second-torch,product planted)
	PYTHONPATH="$(CURDIR)/build-second-torch/python/site" .deps-torch/bin/python -m pytest tests/python
	"$(BIN)/python" -m pytest -s tests/third_party/test_second_torch.py

test-package: build
	tests/package/one_wheel.sh

test-from-source:
	tests/package/from_source.sh

test-libcxx: .deps/.ready .deps-lint/.ready
	$(call build_preset,default,build,all)
	"$(LINT)/python" tools/with_libcxx.py build --jobs $(JOBS)

test-arm: .deps-arm/.ready
	$(call build_preset,arm,build-arm,reference_tests kernel_tests)
	"$(BIN)/ctest" --test-dir build-arm --parallel $(JOBS) --output-on-failure

test-gate: .deps/.ready
	$(call build_preset,default,build,product planted_speed)
	"$(BIN)/python" tests/benchmarks/prove_gate.py build

test-slurm: build
	tests/examples/with_slurm.sh build

test-page: .deps-browser/.ready
	$(call build_preset,default,build,product planted)
	.deps-browser/bin/python -m pytest tests/cli/page_in_browser.py

test-fuzz: build .deps-lint/.ready
	tools/fuzz.sh

test-seeds: .deps/.ready
	$(call build_preset,default,build,guardbit harness_tests)
	GUARDBIT_SEEDS=1000 build/harness_tests "[seeds]"
	for seed in $$(seq 20); do \
	  build/guardbit run --device cpu --device sim --seed $$seed --out build/seeds || exit; \
	done

test-nightly: build
	build/guardbit run --tier nightly --out build/nightly

test-bundle: gpu-bundle
	folder=$$(mktemp -d) && tar -xzf build/guardbit-gpu.tar.gz -C "$$folder" && \
	  (cd "$$folder" && PATH="$(BIN):$$PATH" guardbit-gpu/run.sh cpu) && \
	  build/guardbit accept --dry-run "$$folder/guardbit-results.tar.gz" && rm -r "$$folder"

test-gpu: gpu-bundle
	rm -rf build/gpu && mkdir build/gpu && tar -xzf build/guardbit-gpu.tar.gz -C build/gpu
	cd build/gpu && PATH="$(BIN):$$PATH" guardbit-gpu/run.sh; status=$$?; \
	  cd ../.. && build/guardbit accept build/gpu/guardbit-results.tar.gz && exit $$status

test-no-cuda: .deps/.ready
	$(call build_preset,no-cuda,build-no-cuda,all)
	"$(BIN)/ctest" --test-dir build-no-cuda --parallel $(JOBS) --output-on-failure

test-cuda-targets: .deps/.ready
	$(call build_preset,cuda-targets,build-cuda-targets,guardbit_kernels_cuda)

test-asan: .deps/.ready
	$(call build_preset,asan,build-asan,all)
	PATH="$(BIN):$$PATH" tools/sanitized.sh build-asan/findings \
	  ctest --test-dir build-asan --parallel $(JOBS) --output-on-failure

clean:
	rm -rf build build-* reports/latest

.deps/.ready: environment.yml
	$(call create_environment,.deps,$<)

.deps-lint/.ready: .ci/lint.yml
	$(call create_environment,.deps-lint,$<)

.deps-models/.ready: .deps/.ready
	"$(BIN)/python" -m venv --clear --system-site-packages .deps-models
	.deps-models/bin/python -m pip install --quiet "transformers>=5,<6" bitsandbytes==0.51.0 \
	  torchao==0.18.0 compressed-tensors==0.20.0 gguf==0.19.0 ml-dtypes==0.6.0 expecttest
	touch $@

.deps-ggml/.ready: tests/ggml/environment.yml | .deps/.ready
	$(call create_environment,.deps-ggml,$<)
	rm $@
	"$(BIN)/python" -m pip install --quiet --no-deps --target "$(GGML)/python" gguf==0.19.0 pyyaml tqdm
	touch $@

.deps-torch/.ready: .deps/.ready
	"$(BIN)/python" -m venv --clear .deps-torch
	.deps-torch/bin/python -m pip install --quiet torch==2.16.0 numpy pytest safetensors
	touch $@

# LibTorch for Arm, with the two libraries of CUDA's that even its CPU part links.
.deps-arm/.ready: .deps/.ready
	command -v aarch64-linux-gnu-g++ && command -v qemu-aarch64 || \
	  $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update && apt-get install -y g++-aarch64-linux-gnu qemu-user'
	"$(BIN)/python" -m pip install --quiet --no-deps --no-compile --only-binary :all: --target .deps-arm \
	  $(foreach tag,2_28 2_25 2_17,--platform manylinux_$(tag)_aarch64) --platform manylinux2014_aarch64 \
	  torch==2.11.0 "nvidia-cuda-cupti==13.0.*" "nvidia-cuda-runtime==13.0.*"
	touch $@

# Chromium and its driver are Debian's, unless both are on the path already.
.deps-browser/.ready: .deps/.ready
	command -v chromium && command -v chromedriver || \
	  $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update && apt-get install -y chromium chromium-driver'
	"$(BIN)/python" -m venv --clear --system-site-packages .deps-browser
	.deps-browser/bin/python -m pip install --quiet "selenium>=4,<5"
	touch $@
