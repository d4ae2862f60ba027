# make        builds build/rankle, and installs nothing
# make run    installs what is missing, builds, and replays every case into rankle.db, and writes report.html
# make test   installs what is missing, builds, and runs the tests
# make soak   runs every case on 100 seeds, and on 56 random topologies
# make mutants  puts each bug of ci/mutants/, or the patches in MUTANTS, into a copy, and runs the matrix
# make test-gpu  runs the GPU tests on this machine's GPUs; `make test` runs them on stand-ins
# make test-torch  sets up PyTorch in build/torch, and runs the tests that need it
# make test-torch-versions  tries the probe on each PyTorch of TORCH_VERSIONS, in build/torch-VERSION
# make test-frameworks  runs correct jobs of many frameworks, in build/frameworks; none may raise an alarm
# make test-upstream  installs real releases with uv, and runs the family upstream, or the cases in UPSTREAM
# make install, make uninstall  put Rankle under PREFIX (/usr/local) and DESTDIR, and remove it
# make deb, make dist  pack it as a Debian package, and as an archive with its libraries
# make test-install  tries all three
# make lint   checks formatting, and runs clang-tidy, ruff and mypy; `make format` applies the formatting
# make catalogue  writes docs/catalogue.md by running the cases; `make lint` fails if it is stale
# make bench  times Rankle beside PyTorch; bench-tools and bench-torch measure the rest of docs/performance.md
#
# SANITIZE=1 builds with AddressSanitizer and UBSan, in build/sanitize. BUILD names any other folder.

VERSION := $(file < VERSION)
BUILD := build$(if $(SANITIZE),/sanitize)
MAKEFLAGS += --no-builtin-rules --no-print-directory
JOBS := $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

PACKAGES := openblas jansson yaml-0.1 sqlite3
CFLAGS ?= -O2 -g
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -ffp-contract=off $(CPPFLAGS) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -Werror
# OpenBLAS is loaded when a product needs it.
LIBRARIES := $(shell pkg-config --libs $(filter-out openblas,$(PACKAGES)) 2>/dev/null) -lm -ldl -pthread

# The mpi backend is a plugin, built if Open MPI's compiler wrapper is found.
MPICC ?= mpicc
MPI_LIBRARIES := $(shell $(MPICC) --showme:link 2>/dev/null)
MPI_INCLUDES := $(patsubst -I%,-isystem %,$(shell $(MPICC) --showme:compile 2>/dev/null))
PLUGINS := $(if $(MPI_LIBRARIES),$(BUILD)/rankle-mpi.so)

# Nothing is listed by hand: a new source file, case or test is found by where it lies.
FILES := $(sort $(shell find runtime harness reports cases ci -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))
SOURCES := $(filter %.c %.cu,$(FILES))
IN_TESTS := $(foreach file,$(SOURCES),$(if $(findstring /tests/,$(file)),$(file)))
MAIN := harness/cli/main.c
CATALOGUE := ci/catalogue/catalogue.c
BENCH_CASE := ci/bench/bench_case.c
CASES := $(filter cases/%,$(filter-out $(IN_TESTS),$(SOURCES)))
MPI_PLUGIN := $(wildcard runtime/comm/mpi/*.c)
CUDA_PLUGIN := $(wildcard runtime/device/cuda/*.c runtime/device/cuda/*.cu)
NCCL_PLUGIN := $(wildcard runtime/comm/nccl/*.c)
LIBRARY := $(filter-out $(IN_TESTS) $(CASES) $(MAIN) ci/% $(MPI_PLUGIN) $(CUDA_PLUGIN) \
	$(NCCL_PLUGIN),$(SOURCES))
TESTS := $(filter %_test.c,$(IN_TESTS))
TEST_CASES := $(filter harness/tests/cases/%,$(IN_TESTS))
TEST_SUPPORT := $(filter-out $(TESTS) $(TEST_CASES) runtime/tests/stand-in/%,$(IN_TESTS))

objects = $(patsubst %,$(BUILD)/objects/%.o,$(basename $(1)))
TORCH_TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter %_torch_test.c,$(TESTS)))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter-out %_torch_test.c,$(TESTS)))

.PHONY: all run test soak mutants test-torch test-torch-versions test-frameworks test-upstream bench-torch \
	test-programs lint format catalogue check-catalogue bench bench-tools clean check-packages FORCE
.SECONDARY:

all: $(BUILD)/rankle $(PLUGINS)

include gpu.mk
include packaging/packaging.mk
include releases/releases.mk

run:
	@ci/packages install build
	@$(MAKE) $(JOBS) all
	$(BUILD)/rankle run; status=$$?; \
		$(BUILD)/rankle report --baseline previous --out "$(CURDIR)/report.html"; exit $$status

test:
	@ci/packages install build mpi test
	@$(MAKE) $(JOBS) test-programs
	@ci/run-tests $(BUILD) $(TEST_PROGRAMS)

WITH_TORCH := PATH="$(CURDIR)/build/torch/bin:$$PATH"
test-torch:
	@ci/packages install build test
	@ci/python-env torch build/torch
	@$(MAKE) $(JOBS) all $(TORCH_TEST_PROGRAMS)
	@build/torch/bin/python3 -m pytest --quiet
	@$(WITH_TORCH) ci/run-tests $(BUILD) $(TORCH_TEST_PROGRAMS)

# One at a time, and all of them even if one fails.
TORCH_VERSIONS ?= 2.4 2.6 2.8 2.13 newest
test-torch-versions:
	$(if $(strip $(TORCH_VERSIONS)),,$(error TORCH_VERSIONS names no version))
	@ci/packages install build
	@$(MAKE) $(JOBS) all
	@failed=; for version in $(TORCH_VERSIONS); do \
		$(MAKE) test-on-torch-$$version || failed="$$failed $$version"; done; \
		[ -z "$$failed" ] || { echo "These versions of PyTorch failed:$$failed" >&2; exit 1; }

# A case that needs a later PyTorch, or another library, is skipped. A run of skips alone exits 3.
test-on-torch-%: FORCE
	@ci/python-env torch-$* build/torch-$*
	@build/torch-$*/bin/python3 -m pytest
	@rm -f $(BUILD)/torch-$*.db
	PATH="$(CURDIR)/build/torch-$*/bin:$$PATH" $(BUILD)/rankle run pytorch --warm \
		--db $(BUILD)/torch-$*.db --logs $(BUILD)/torch-$*-logs

FRAMEWORKS_ENV ?= build/frameworks
test-frameworks:
	@ci/packages install build
	@ci/python-env frameworks $(FRAMEWORKS_ENV)
	@$(MAKE) $(JOBS) all
	@rm -f $(BUILD)/frameworks.db
	PATH="$(abspath $(FRAMEWORKS_ENV))/bin:$$PATH" $(BUILD)/rankle run --warm --strict --fail-on-skip \
		--cases harness/pytorch/exec/tests/correct --db $(BUILD)/frameworks.db \
		--logs $(BUILD)/frameworks-logs; status=$$?; \
		$(FRAMEWORKS_ENV)/bin/python3 ci/count_checks.py $(BUILD)/frameworks.db; exit $$status

# build/uv also has the Python 3.8 that the oldest releases of PyTorch need.
UPSTREAM ?= upstream
test-upstream:
	@ci/packages install build
	@ci/python-env torch build/torch
	@ci/python-env uv build/uv
	@$(MAKE) $(JOBS) all
	@rm -f $(BUILD)/upstream.db
	PATH="$(CURDIR)/build/torch/bin:$(CURDIR)/build/uv/bin:$$PATH" $(BUILD)/rankle run $(UPSTREAM) \
		--install --fail-on-skip --db $(BUILD)/upstream.db --logs $(BUILD)/upstream-logs

soak:
	@ci/packages install build test
	@$(MAKE) $(JOBS) all $(BUILD)/cases/tests/predictions_test
	$(BUILD)/rankle run --seeds 100 --db $(BUILD)/soak.db >$(BUILD)/soak.log 2>&1; \
		status=$$?; tail -n 1 $(BUILD)/soak.log; exit $$status
	@RANKLE_TEST_EFFORT=7 ci/run-tests $(BUILD) $(BUILD)/cases/tests/predictions_test

MUTANTS ?= $(wildcard ci/mutants/*.patch)
mutants:
	@ci/packages install build patch
	@ci/try-mutants build/mutants $(MUTANTS)

test-programs: $(BUILD)/rankle $(PLUGINS) $(BUILD)/rankle-with-test-cases $(BUILD)/write-catalogue \
	stand-ins released-cases $(TEST_PROGRAMS)

lint:
	@ci/packages install build mpi test lint patch
	@clang-format --dry-run --Werror $(FILES)
	@$(MAKE) $(JOBS) $(patsubst %,$(BUILD)/tidy/%.ok,$(basename $(SOURCES)))
	shellcheck .ci/run $(filter-out %.yaml %.yml %.patch %.c %.py %.pyc,$(shell find ci -type f)) harness/launch/mpi/tests/two-hosts releases/record \
		$(PACKAGING_SCRIPTS)
	@ci/python-env lint build/lint
	build/lint/bin/ruff check
	build/lint/bin/ruff format --check harness ci
	build/lint/bin/mypy
	ci/check-workflow
	ci/check-layers
	@for mutant in $(MUTANTS); do patch -p1 --forward --fuzz=0 --silent --dry-run <$$mutant || \
		{ echo "$$mutant no longer applies" >&2; exit 1; }; done
	@$(MAKE) $(JOBS) check-catalogue

catalogue: $(BUILD)/catalogue.md
	cp $< docs/catalogue.md

check-catalogue: $(BUILD)/catalogue.md
	@diff -u docs/catalogue.md $< || { echo 'docs/catalogue.md is stale: run `make catalogue`' >&2; exit 1; }

format:
	@clang-format -i $(FILES)

bench:
	@ci/packages install build mpi bench
	@ci/python-env torch build/torch
	@$(MAKE) $(JOBS) all $(BUILD)/rankle-with-bench-case
	@build/torch/bin/python3 ci/bench/bench.py $(BUILD) $(PARTS)

bench-tools:
	@ci/packages install build mpi bench tools
	@$(MAKE) $(JOBS) all
	@ci/bench/bench-tools $(BUILD)/rankle

bench-torch:
	@ci/packages install build tools
	@ci/python-env torch build/torch
	@$(MAKE) $(JOBS) all
	@$(WITH_TORCH) ci/bench/bench-torch $(BUILD)/rankle $(PARTS)

clean:
	rm -rf build

check-packages:
	@ci/packages check build

$(BUILD)/objects/%.o: %.c Makefile $(BUILD)/flags | check-packages
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(LANGUAGE) $(OWN_FLAGS) $(WARNINGS) $(SANITIZERS) $(CFLAGS) -MMD -MP -c $< -o $@

# These files change only when their contents would, so they rebuild only what they must.
record = @mkdir -p $(@D); text='$(subst ','\'',$(1))'; \
	echo "$$text" | cmp -s - $@ || echo "$$text" > $@
# Without --git-dir, a copy of the sources inside another repository would take that one's commit.
COMMIT := $(shell git --git-dir=.git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null \
	|| echo unknown)
FLAGS := $(CC) $(CXX) $(LANGUAGE) $(SANITIZERS) $(CFLAGS) $(LDFLAGS) $(LIBRARIES)
$(BUILD)/flags: FORCE
	$(call record,$(shell $(CC) --version 2>/dev/null | head -n 1) $(FLAGS))
$(BUILD)/version: FORCE
	$(call record,$(VERSION) $(COMMIT))
$(BUILD)/mpi: FORCE
	$(call record,$(MPI_INCLUDES) $(MPI_LIBRARIES))
$(BUILD)/sources: FORCE
	$(call record,$(SOURCES))

# These let the marked loops be vectorised, and change no value: nothing reads errno or a trap flag.
$(call objects,$(wildcard runtime/device/cpu/*.c)): OWN_FLAGS := -fopenmp-simd -fno-math-errno \
	-fno-trapping-math

VERSION_FLAGS := -DRK_VERSION='"$(VERSION)"' -DRK_COMMIT='"$(COMMIT)"'
$(call objects,harness/base/version.c): $(BUILD)/version
$(call objects,harness/base/version.c): OWN_FLAGS := $(VERSION_FLAGS)

# The pages are built into the program. A page's scripts are joined: the common ones, and then its
# own, with main.js last. A folder is a prerequisite so that a removed script is noticed.
page_scripts = $(foreach folder,reports/html/common $(1),$(folder) \
	$(filter-out %/main.js,$(sort $(wildcard $(folder)/*.js)))) $(1)/main.js
$(BUILD)/report.js: $(call page_scripts,reports/html)
$(BUILD)/diagnosis.js: $(call page_scripts,reports/html/diagnosis)
$(BUILD)/report.js $(BUILD)/diagnosis.js:
	@mkdir -p $(@D)
	@cat $(filter %.js,$^) > $@
$(call objects,reports/html/common/page.c): $(addprefix reports/html/common/,frame.html common.css)
$(call objects,reports/html/html.c): $(addprefix reports/html/page.,html css) $(BUILD)/report.js
$(call objects,reports/html/diagnosis/page.c): $(addprefix reports/html/diagnosis/page.,html css) \
	$(BUILD)/diagnosis.js
$(call objects,reports/html/html.c reports/html/diagnosis/page.c): OWN_FLAGS := -I$(BUILD) -Wa,-I$(BUILD)

# So is the probe, without its tests.
PROBE := $(sort $(shell find harness/pytorch/probe -name '*.py' -not -path '*/tests/*'))
PROBE_FLAGS := -DRK_PROBE_FILES='"$(patsubst harness/pytorch/probe/%,%,$(PROBE))"'
$(BUILD)/probe: FORCE
	$(call record,$(PROBE))
$(call objects,harness/pytorch/exec/probe_files.c): $(PROBE) $(BUILD)/probe
$(call objects,harness/pytorch/exec/probe_files.c): OWN_FLAGS := $(PROBE_FLAGS)

# A conformance case may have a workload built in.
$(call objects,$(wildcard cases/conformance/conformance-pytorch-*.c)): $(wildcard workloads/*/*)

# A step's mistake is often that it ignores an argument.
$(call objects,$(CASES)) $(patsubst %.c,$(BUILD)/tidy/%.ok,$(CASES)): WARNINGS += -Wno-unused-parameter

$(call objects,$(MPI_PLUGIN)): $(BUILD)/mpi
$(call objects,$(MPI_PLUGIN)): OWN_FLAGS := -fPIC $(MPI_INCLUDES)

$(BUILD)/librankle.a: $(call objects,$(LIBRARY)) $(BUILD)/sources
$(BUILD)/libtesting.a: $(call objects,$(TEST_SUPPORT)) $(BUILD)/sources
$(BUILD)/%.a:
	@rm -f $@
	@$(AR) qcs $@ $(filter %.o,$^)

# A program exports its functions, for plugins to call. In an archive, its libraries are in lib/.
ARCHIVES = $(filter %.a,$^)
define link
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(CC) $(SANITIZERS) $(CFLAGS) $(LDFLAGS) -rdynamic $(filter %.o,$^) $(ARCHIVES) \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib' \
		$(LIBRARIES) $(1) -o $@
endef

$(BUILD)/rankle: $(call objects,$(MAIN) $(CASES)) $(BUILD)/librankle.a | $(BUILD)/command-cases
	$(call link)

# A case from --cases may call a function that nothing built in does, and is compiled against
# include/ beside the program.
$(BUILD)/rankle $(BUILD)/rankle-with-test-cases: private ARCHIVES = \
	-Wl,--whole-archive $(BUILD)/librankle.a -Wl,--no-whole-archive
$(BUILD)/rankle $(BUILD)/rankle-with-test-cases: | $(BUILD)/include/built-in

%/include/built-in:
	@rm -rf $(@D) && mkdir -p $@
	@ln -sr runtime harness -t $(@D)
	@ln -sr cases -t $@

# The program reads the cases that are commands from beside itself.
COMMAND_FAMILIES := $(wildcard cases/pytorch cases/upstream)
$(BUILD)/command-cases: $(COMMAND_FAMILIES) $(wildcard $(COMMAND_FAMILIES:=/*))
	@rm -rf $@ && mkdir -p $@ && cp -R $(COMMAND_FAMILIES) $@

$(BUILD)/rankle-mpi.so: $(call objects,$(MPI_PLUGIN))
	@echo "  LINK $@"
	@$(CC) $(SANITIZERS) $(CFLAGS) $(LDFLAGS) -shared $^ $(MPI_LIBRARIES) -o $@

$(BUILD)/rankle-with-test-cases: $(call objects,$(MAIN) $(TEST_CASES)) $(BUILD)/librankle.a
	$(call link)

$(BUILD)/rankle-with-bench-case: $(call objects,$(MAIN) $(BENCH_CASE)) $(BUILD)/librankle.a
	$(call link)

$(BUILD)/write-catalogue: $(call objects,$(CATALOGUE) $(CASES)) $(BUILD)/librankle.a
	$(call link)

$(BUILD)/catalogue.md: $(BUILD)/write-catalogue $(COMMAND_FAMILIES) $(wildcard $(COMMAND_FAMILIES:=/*.yaml))
	$< $(COMMAND_FAMILIES) -- '*' > $@.new
	@mv $@.new $@

# This test stands between the runtime and the host's allocator.
$(BUILD)/harness/tests/faults_test: override LDFLAGS += \
	$(foreach function,malloc calloc realloc aligned_alloc free rk_heap_take,-Wl,--wrap=$(function))

$(filter $(BUILD)/cases/%,$(TEST_PROGRAMS)): $(call objects,$(CASES))
$(BUILD)/%_test: $(BUILD)/objects/%_test.o $(BUILD)/libtesting.a $(BUILD)/librankle.a
	$(call link,-lcmocka)

# The analyzer follows a fifth of its usual number of paths a function, which keeps CI in its time.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=45000
define tidy
	@mkdir -p $(@D)
	@echo "  TIDY $<"
	@clang-tidy --quiet $< -- $(1) $(ANALYZER_BUDGET) > $@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@
endef

$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(FILES)) .clang-tidy
	$(call tidy,$(LANGUAGE) $(MPI_INCLUDES) $(STAND_IN_FLAGS) $(VERSION_FLAGS) $(PROBE_FLAGS) \
		$(WARNINGS))

-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)))
