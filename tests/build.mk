UNIT := $(call sources,tests/unit tests/unit/$(ARCH) base base/* snapshot) $(DEVICES) $(AGENT_PROTOCOL) $(RULES) \
	$(addprefix vmm/,boot.c boot_image.c config.c cpu_template_parse.c) \
	$(addprefix vmm/$(ARCH)/,loader.c cpu_template.c platform.c) vmm/aarch64/register_check.c \
	$(wildcard $(patsubst %,vmm/$(ARCH)/%.c,cpu_baseline cpu_check cpuid kaslr)) \
	egress/policy.c sandbox/network/config.c \
	$(patsubst %,sandbox/audit/%.c,files limit writer) \
	$(patsubst %,sandbox/exec/%.c,agent_connection job_file result) \
	$(patsubst %,sandbox/keeper/%.c,job_watch network_audit) \
	$(patsubst %,sandbox/store/%.c,disk_reserve files host_memory installed_programs locks spawn) sandbox/settings.c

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
include tests/cpu-tables/build.mk tests/local/build.mk tests/unit/service/build.mk tests/containers/build.mk
include tests/hosts/build.mk
include $(wildcard tests/fuzz/build.mk tests/proof/build.mk)
