$(B)/tests/probe: $(call objects,tests/guest/probe.c tests/guest/$(ARCH).c) $(BASE)
	$(call link)

$(B)/tests/posix-checks: $(call objects,$(call sources,tests/posix)) $(BASE)
	$(call link)

$(B)/tests/random-io: $(call objects,tests/guest/random_io.c) $(BASE)
	$(call link)

$(B)/tests/make-call: $(call objects,tests/make_call.c)
	$(call link)

$(B)/tests/print-routes: $(call objects,tests/print_routes.c $(filter-out api/main.c,$(MONITOR)) \
		$(B)/seccomp-filters.c) $(BASE)
	$(call link,$(MONITOR_LIBRARIES))

$(B)/tests/sandbox-api: $(call objects,tests/sandbox_api.c $(SANDBOX)) $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

$(B)/tests/probe.ext4: $(B)/tests/probe tools/make-image | needs-build needs-guest
	$(call step,MKFS)
	$(Q)tools/make-image 1G $@ $<

# Debian's stock kernel, with an initrd that loads its modules and then starts the agent.
$(B)/tests/stock/initrd: $(B)/wick-agent tests/guest/make-stock-guest \
		$(wildcard tools/emulated-host/*) | needs-emulator
	$(call step,CPIO)
	$(Q)tests/guest/make-stock-guest $(@D) $<

$(B)/tests/pool-example: libwick/examples/pool.c $(B)/libwick.so $(B)/wick.pc | needs-test
	$(call step,CC)
	$(Q)$(CC) $(WARNINGS) -pthread -o $@ $< $$(PKG_CONFIG_PATH=$(B) pkg-config --cflags --libs wick)

# The emulated host is slow to compile the tests, and forgets the result.
$(B)/tests/bytecode: $(wildcard tests/integration/*.py tests/integration/harness/*.py) | needs-test
	$(call step,PYC)
	$(Q)/usr/bin/python3 -E -m pytest --collect-only tests/integration >$@ || { cat $@; false; }

TEST_FILES := all guest $(B)/tests/make-call $(B)/tests/probe.ext4 $(B)/tests/stock/initrd
TEST_FILES += $(B)/tests/pool-example $(B)/tests/print-routes $(B)/tests/debian/index.json
TEST_FILES += $(B)/tests/sandbox-api $(B)/tests/bytecode $(if $(CROSS),,$(B)/tests/built-in/images)
TEST_FILES += $(B)/tests/posix-checks $(B)/tests/random-io
TEST_FILES += $(if $(CROSS),,$(B)/tests/runc)
TEST_FILES += $(if $(CROSS),,$(B)/tests/store/images/kernel-tools/disk)
include $(wildcard tests/clients/build.mk tests/hostile/build.mk)
PYTEST := /usr/bin/python3 -B -m pytest $(PYTEST_ARGS)

.PHONY: guest-test tool-test
# One after the other, since each may start an emulated host.
test: $(TEST_FILES) unit-test image-test
	$(Q)$(MAKE) --no-print-directory local-test
	$(Q)$(MAKE) --no-print-directory tool-test
	$(Q)$(MAKE) --no-print-directory guest-test
	$(Q)$(MAKE) --no-print-directory service-test
	$(Q)$(MAKE) --no-print-directory test-upgrade

tool-test: all guest | needs-test
	$(Q)$(PYTEST) -m 'not soak' tests/tools

guest-test: $(TEST_FILES) | needs-test
	$(Q)tools/with-kvm --memory 6144 -- $(PYTEST) -n 2 -m 'not soak and not host_root and not local' tests/integration
	$(Q)tools/kvm-host -- $(PYTEST) -m 'host_root and not soak' tests/integration

# Boot, each device, the jail and chained restores: what CI runs on Arm.
ESSENTIALS := test_aarch64 or stock_kernel or chained_restores or vector_registers
ESSENTIALS += or generation_id or why_the_guest_ended or a_broken_rule or test_released.py
ESSENTIALS += or raw_drives or tcp_in_both or pmem or inflating or entropy_flows
ESSENTIALS += or hardened or at_random or every_thread or a_running_vm or life_cycle or only_what_is_listed
OTHER_ARM := dtc or gic or what_was_loaded or chained_restores or vector_registers or test_diffs
OTHER_ARM += or test_memory_devices or test_working_set or test_page_server

.PHONY: test-aarch64 essential-test other-arm-test
test-aarch64:
	$(Q)$(MAKE) --no-print-directory ARCH=aarch64 guest-test
	$(Q)$(MAKE) --no-print-directory ARCH=aarch64 other-arm-test

essential-test: $(TEST_FILES) | needs-test
	$(Q)tools/kvm-host --memory 6144 -- $(PYTEST) -n 2 -m 'not soak and not local' -k '$(ESSENTIALS)' tests/integration

other-arm-test: $(TEST_FILES) | needs-test
	$(Q)tools/kvm-host --other-arm -- $(PYTEST) -m 'not soak' -k '$(OTHER_ARM)' tests/integration

SOAK_FILES := $(addprefix $(B)/tests/,docker-registry pandas.tar unit)
SOAK_FILES += $(patsubst %,$(B)/tests/store/images/%/disk,clients docker)
soak: $(TEST_FILES) $(SOAK_FILES) | needs-test
	$(Q)CK_RUN_CASE=archive CK_TIMEOUT_MULTIPLIER=20 WICK_TEST_FILES=1000000 $(B)/tests/unit
	$(Q)tools/with-kvm --memory 6144 --timeout 14400 -- env FILES=$(FILES) $(PYTEST) -n 2 -m 'soak and not host_root and not local' tests/integration
	$(Q)tools/kvm-host --memory 6144 -- $(PYTEST) -m 'soak and host_root' tests/integration
	$(Q)$(PYTEST) -m soak tests/tools
	$(Q)$(MAKE) --no-print-directory test-hosts
	$(Q)$(MAKE) --no-print-directory test-intel
	$(Q)$(MAKE) --no-print-directory local-soak
	$(Q)$(MAKE) --no-print-directory service-soak
	$(Q)$(MAKE) --no-print-directory test-upgrade
	$(Q)$(MAKE) --no-print-directory test-package
	$(Q)$(MAKE) --no-print-directory test-containers
	$(Q)$(MAKE) --no-print-directory test-fleet

# GUARD=WORD takes only those with that word in their name or file.
.PHONY: guards
guards: $(TEST_FILES) unit-test | needs-test
	$(Q)MAKEFLAGS= /usr/bin/python3 -B tests/guards/run.py $(GUARD)
