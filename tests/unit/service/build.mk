# fake_sandbox.c stands in for the keeper and the guest, and the tests' harness for serve.c.
SERVICE_UNIT := $(call sources,tests/unit/service) tests/unit/support.c \
	$(filter-out service/serve.c,$(SERVICE_SOURCES))
SERVICE_FAKES := builtin_handshake command_warm_up host_memory_mib keeper_ask \
	keeper_lock_when_idle keeper_start sandbox_create sandbox_keep s3_send

$(B)/tests/service-unit: $(call sanitized,$(SERVICE_UNIT)) \
		$(call objects,$(SANDBOX) proto/http_message.c $(LLHTTP_SOURCES)) $(BASE)
	$(call step,LD)
	$(Q)$(CC) $(SANITIZERS) -Wl,--gc-sections $(SERVICE_FAKES:%=-Wl,--wrap=%) -o $@ $^ \
		$(SERVICE_LIBRARIES) $$(pkg-config --libs check)

# CK_RUN_CASE=ownership runs one subject.
.PHONY: service-unit-test
service-unit-test: $(B)/tests/service-unit
	$(Q)$<

# Nothing here depends on the architecture, and the two programs' subjects have different names.
unit-test: $(if $(CROSS)$(CK_RUN_CASE),,service-unit-test)
