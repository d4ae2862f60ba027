# Installing and packing. The Makefile includes this, and docs/install.md describes it.

.PHONY: install uninstall deb dist test-install

PREFIX ?= /usr/local
# The shell leaves the ~ of PREFIX=~/.local alone unless it is bash.
ROOT = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~%=%),$(PREFIX))

PACKAGING_SCRIPTS := $(addprefix packaging/,install uninstall manual deb archive open-mpi completion.bash) \
	$(wildcard packaging/tests/*)
BINARIES := $(BUILD)/rankle $(PLUGINS) $(GPU_PLUGINS)
ARCHIVE := $(BUILD)/rankle-$(VERSION)-$(shell uname -m).tar.gz
ARCHIVED_TESTS := $(if $(NVCC),$(GPU_TEST_PROGRAMS))
DEB := $(BUILD)/rankle_$(VERSION)_$(shell dpkg --print-architecture 2>/dev/null).deb

install:
	@$(MAKE) $(JOBS) all
	@packaging/install "$(ROOT)" $(BINARIES)
	@echo "Installed $(ROOT)/bin/rankle"

uninstall:
	@packaging/uninstall "$(ROOT)"

# Each packs in a second make, which sees the MPI that the first may have installed.
deb:
	@ci/packages install build mpi deb
	@$(MAKE) $(JOBS) $(DEB)

dist:
	@ci/packages install build mpi $(if $(NVCC),dist)
	@$(MAKE) $(JOBS) $(ARCHIVE)

test-install:
	@$(MAKE) dist
	@$(MAKE) deb
	@packaging/tests/completion $(BUILD)/rankle
	@packaging/tests/installs $(ARCHIVE) $(DEB)

$(DEB): all
	@packaging/deb $@ $(BINARIES)

$(ARCHIVE): all $(if $(NVCC),gpu-test-programs)
	@packaging/archive $@ $(BINARIES) $(ARCHIVED_TESTS)
