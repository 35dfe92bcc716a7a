UNIT := $(call sources,tests/unit base snapshot devices) vmm/boot.c vmm/config.c \
	$(addprefix vmm/$(ARCH)/,loader.c cpuid.c) sandbox/agent_link.c

$(B)/sanitized/%.o: %.c Makefile | needs-build needs-test
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) -MMD -MP -c -o $@ $<

$(B)/tests/unit: $(call sanitized,$(UNIT))
	$(call step,LD)
	$(Q)$(CC) $(SANITIZERS) -o $@ $^ -ljansson -lxxhash $$(pkg-config --libs check)

unit-test: $(B)/tests/unit
	$(Q)$<

include tests/integration/build.mk
