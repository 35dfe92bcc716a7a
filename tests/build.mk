UNIT := $(call sources,tests/unit tests/unit/$(ARCH) base snapshot devices parcel) vmm/boot.c vmm/boot_file.c vmm/config.c vmm/cpu_text.c \
	$(addprefix vmm/$(ARCH)/,loader.c cpu_template.c platform.c) $(wildcard vmm/$(ARCH)/cpuid.c) \
	sandbox/agent_link.c sandbox/network.c $(RULES) egress/policy.c \
	keeper/job_watch.c sandbox/job_file.c sandbox/outcome.c \
	$(patsubst %,sandbox/%.c,audit audit_files audit_limit host_memory network_audit reserve store)

# The tests need one function of platform.c. The linker drops the rest, and its need for KVM.
$(B)/sanitized/vmm/$(ARCH)/platform.o: SANITIZERS += -ffunction-sections

$(B)/sanitized/%.o: %.c Makefile | needs-build needs-test
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) -MMD -MP -c -o $@ $<

$(B)/tests/unit: $(call sanitized,$(UNIT))
	$(call step,LD)
	$(Q)$(CC) $(SANITIZERS) -Wl,--gc-sections,--wrap=ioctl -o $@ $^ -ljansson -lsodium -l:liburing.a -lxxhash \
		$$(pkg-config --libs check) $(if $(CROSS),-static-libasan -static-libubsan)

# CK_RUN_CASE=vsock runs one subject.
unit-test: $(B)/tests/unit
	$(Q)$(if $(CROSS),tools/kvm-host -- env $(CK_RUN_CASE:%=CK_RUN_CASE=%) CK_TIMEOUT_MULTIPLIER=10) $<

include tests/integration/build.mk tests/egress/build.mk tests/differential/build.mk tests/images/build.mk
include tests/service/build.mk tests/package/build.mk tests/upgrade/build.mk tests/bucket/build.mk
include tests/local/build.mk
include $(wildcard tests/fuzz/build.mk tests/proof/build.mk)
