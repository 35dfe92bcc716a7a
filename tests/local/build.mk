# `wick` with a folder for each sandbox. Tests with the mark "local" use it, and need no KVM.
LOCAL_WRAPPED := kvm_device_open sandbox_create sandbox_start sandbox_keep keeper_find_state builtin_run

$(B)/tests/local-wick: $(call sanitized,tests/local/sandbox.c $(call sources,cli base base/*) $(SANDBOX) $(JAIL))
	$(call step,LD)
	$(Q)$(CC) $(SANITIZERS) $(LOCAL_WRAPPED:%=-Wl,--wrap=%) -o $@ $^ $(SANDBOX_LIBRARIES)

$(B)/tests/local-builtin: $(call objects,tests/local/builtin.c \
		$(filter-out guest/agent/main.c,$(AGENT))) $(BASE)
	$(call link,-Xlinker --wrap=sync -lxxhash)

$(B)/tests/ask-about-mount: $(call sanitized,tests/local/ask_about_mount.c $(call sources,base base/*) $(SANDBOX))
	$(call step,LD)
	$(Q)$(CC) $(SANITIZERS) -o $@ $^ $(SANDBOX_LIBRARIES)

.PHONY: local-test local-soak
local-test: $(B)/tests/local-wick $(B)/tests/local-builtin $(B)/tests/ask-about-mount $(B)/wick | needs-test
	$(Q)$(PYTEST) -n 2 -m 'local and not soak' tests/integration

local-soak: $(B)/tests/local-wick $(B)/tests/local-builtin | needs-test
	$(Q)$(PYTEST) -n 2 -m 'local and soak' tests/integration
