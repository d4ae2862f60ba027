# The GPU plugins and their stand-ins. The Makefile includes this.
#
# NVCC names the CUDA compiler, and NCCL_HOME a folder with NCCL's include/ and lib/ if they are
# neither the toolkit's nor the system's.

.PHONY: stand-ins gpu-test-programs test-gpu check-nvcc

# On the real libraries

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
# nvcc knows where its own headers and libraries are. The stubs are for linking alone.
NVCC_FOLDERS := $(if $(NVCC),$(shell $(NVCC) --dryrun -c none.cu 2>&1 | \
	sed -n 's/^.. \(INCLUDES\|LIBRARIES\)=//p' | tr -d '"'))
folders = $(abspath $(wildcard $(filter-out %/stubs,$(patsubst $(1)%,%,$(filter $(1)%,$(NVCC_FOLDERS))))))
CUDA_INCLUDES := $(addprefix -isystem ,$(call folders,-I) $(NCCL_HOME:%=%/include))
CUDA_LIBRARY_FOLDERS := $(NCCL_HOME:%=%/lib) $(call folders,-L)
CUDA_LINK := $(foreach folder,$(CUDA_LIBRARY_FOLDERS),-L$(folder) -Wl,-rpath,$(folder)) \
	-Wl,--enable-new-dtags,-rpath,/usr/local/cuda/lib64
HAS_NCCL := $(if $(NVCC),$(shell $(CC) $(CUDA_INCLUDES) -M -include nccl.h -xc /dev/null \
	>/dev/null 2>&1 && echo yes))

# Code for A100 and H100, whose minor versions run it too, and PTX for every card from Turing on.
CUDA_ARCHITECTURES := -gencode arch=compute_75,code=compute_75 -gencode arch=compute_80,code=sm_80 \
	-gencode arch=compute_90,code=[sm_90,compute_90]
# Without these two, the kernels' host side would need libstdc++.
PLAIN_CXX := -fno-exceptions -fno-threadsafe-statics

GPU_PLUGINS := $(if $(NVCC),$(BUILD)/rankle-cuda.so) $(if $(HAS_NCCL),$(BUILD)/rankle-nccl.so)
all test-programs: $(GPU_PLUGINS)

$(BUILD)/cuda: FORCE
	$(call record,$(NVCC) $(CUDA_INCLUDES) $(CUDA_LINK))

$(call objects,$(CUDA_PLUGIN) $(NCCL_PLUGIN)): $(BUILD)/cuda
$(call objects,$(CUDA_PLUGIN) $(NCCL_PLUGIN)): OWN_FLAGS := -fPIC $(CUDA_INCLUDES)

$(BUILD)/objects/runtime/device/%.o: runtime/device/%.cu Makefile gpu.mk
	@mkdir -p $(@D)
	@echo "  NVCC $<"
	@$(NVCC) -std=c++17 -I. -O2 -lineinfo --fmad=false -Werror all-warnings $(CUDA_ARCHITECTURES) \
		$(addprefix -Xcompiler ,-fPIC -Wall -Wextra -Werror $(PLAIN_CXX)) -MMD -MP -c $< -o $@

# The nccl plugin calls the cuda plugin, and finds it beside itself.
define link_plugin
	@echo "  LINK $@"
	@$(CC) $(SANITIZERS) $(CFLAGS) $(LDFLAGS) -shared $^ -Wl,-soname,$(@F),-rpath,'$$ORIGIN' $(1) \
		-lm -o $@
endef

$(BUILD)/rankle-cuda.so: $(call objects,$(CUDA_PLUGIN))
	$(call link_plugin,$(CUDA_LINK) -lcudart -lcublas)

$(BUILD)/rankle-nccl.so: $(call objects,$(NCCL_PLUGIN)) $(BUILD)/rankle-cuda.so
	$(call link_plugin,$(CUDA_LINK) -lcudart -lnccl)

# On stand-ins: the same sources, in a folder with the programs again

STAND_IN := $(BUILD)/stand-in
STAND_IN_FLAGS := -Iruntime/tests/stand-in/include -DRK_STANDS_IN=true
STAND_IN_OWN := $(filter runtime/tests/stand-in/%,$(SOURCES))
STAND_IN_TESTS := $(filter $(STAND_IN_OWN),$(TESTS))
STAND_IN_LIBRARY := $(filter-out $(TESTS) %.cu,$(STAND_IN_OWN))
HOST_KERNEL_FLAGS := -x c++ -std=c++17 -I. -ffp-contract=off $(PLAIN_CXX) $(STAND_IN_FLAGS) \
	-Wall -Wextra -Wshadow -Werror
host_objects = $(patsubst %,$(STAND_IN)/objects/%.o,$(basename $(1)))

stand-ins: $(addprefix $(STAND_IN)/,rankle rankle-cuda.so rankle-nccl.so \
	include/built-in $(notdir $(PLUGINS)))

$(addprefix $(STAND_IN)/,rankle rankle-mpi.so): $(STAND_IN)/%: $(BUILD)/%
	@mkdir -p $(@D)
	@ln -f $< $@

$(STAND_IN)/objects/%.o: %.c Makefile gpu.mk $(BUILD)/flags | check-packages
	@mkdir -p $(@D)
	@echo "  CC   $< (stand-in)"
	@$(CC) $(LANGUAGE) $(STAND_IN_FLAGS) -fPIC $(WARNINGS) $(SANITIZERS) $(CFLAGS) -MMD -MP -c $< -o $@

$(STAND_IN)/objects/%.o: %.cu Makefile gpu.mk $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  CXX  $< (stand-in)"
	@$(CXX) $(HOST_KERNEL_FLAGS) -fPIC $(SANITIZERS) $(CFLAGS) -MMD -MP -c $< -o $@

$(STAND_IN)/libstand-in.so: $(call host_objects,$(STAND_IN_LIBRARY))
	$(call link_plugin)

$(STAND_IN)/rankle-cuda.so: $(call host_objects,$(CUDA_PLUGIN)) $(STAND_IN)/libstand-in.so
	$(call link_plugin)

$(STAND_IN)/rankle-nccl.so: $(call host_objects,$(NCCL_PLUGIN)) $(STAND_IN)/rankle-cuda.so \
	$(STAND_IN)/libstand-in.so
	$(call link_plugin)

$(call objects,$(STAND_IN_TESTS)): OWN_FLAGS := $(STAND_IN_FLAGS)
$(STAND_IN_TESTS:%.c=$(BUILD)/%): $(BUILD)/%: $(BUILD)/objects/%.o $(STAND_IN)/libstand-in.so \
	$(call host_objects,$(filter %.cu,$(STAND_IN_OWN))) $(BUILD)/libtesting.a $(BUILD)/librankle.a
	$(call link,-lcmocka $(STAND_IN)/libstand-in.so -Xlinker -rpath=$(abspath $(STAND_IN)))

$(BUILD)/tidy/%.ok: %.cu $(filter %.h %.cuh,$(FILES)) .clang-tidy
	$(call tidy,$(HOST_KERNEL_FLAGS))

-include $(patsubst %.o,%.d,$(call host_objects,$(CUDA_PLUGIN) $(NCCL_PLUGIN) $(STAND_IN_OWN)))

# On hardware. OPTIONS go to ci/test-gpu.

GPU_TEST_PROGRAMS := $(filter %_gpu_test %/nccl_torch_test,$(TEST_PROGRAMS) $(TORCH_TEST_PROGRAMS))

check-nvcc:
	@[ -n "$(NVCC)" ] || { echo "This needs the CUDA Toolkit: put nvcc on PATH." >&2; exit 1; }

gpu-test-programs: all stand-ins $(GPU_TEST_PROGRAMS)

test-gpu: check-nvcc
	@ci/packages install build mpi dist
	@$(MAKE) $(JOBS) gpu-test-programs
	@RANKLE_BUILD=$(BUILD) ci/test-gpu --record $(BUILD)/gpu-record $(OPTIONS)
