# Today's program with the case files of release 0.1.0, for harness/tests/release_test.c.
RELEASE_ARCHIVE := releases/0.1.0/cases.tar.gz
RELEASE_BUILD := $(BUILD)/releases/0.1.0
RELEASE_OBJECTS := $(patsubst %.c,$(RELEASE_BUILD)/%.o,$(filter %.c,$(shell tar -tzf $(RELEASE_ARCHIVE))))

.PHONY: released-cases
released-cases: $(RELEASE_BUILD)/rankle

# The program reads the cases that are commands from beside itself.
$(RELEASE_BUILD)/unpacked: $(RELEASE_ARCHIVE)
	@rm -rf $(@D) && mkdir -p $(@D)/command-cases
	@tar -xzmf $< -C $(@D) --no-same-owner
	@mv $(@D)/cases/pytorch $(@D)/command-cases
	@touch $@

# -iquote comes before -I, so a case gets the shared headers of its release, and not today's.
# __FILE__ reads as it did, since a case's `mentions` may name its own file.
$(RELEASE_OBJECTS): %.o: $(RELEASE_BUILD)/unpacked Makefile releases/releases.mk $(BUILD)/flags | check-packages
	@echo "  CC   $*.c"
	@$(CC) -iquote $(RELEASE_BUILD) $(LANGUAGE) $(WARNINGS) -Wno-unused-parameter $(SANITIZERS) $(CFLAGS) \
		-fmacro-prefix-map=$(RELEASE_BUILD)/= -MMD -MP -c $*.c -o $@

$(RELEASE_BUILD)/rankle: $(call objects,$(MAIN)) $(RELEASE_OBJECTS) $(BUILD)/librankle.a
	$(call link)

-include $(RELEASE_OBJECTS:.o=.d)
