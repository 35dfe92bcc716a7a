$(B)/bench/bench: $(call objects,$(call sources,bench) $(SANDBOX) $(JAIL) \
		sandbox/keeper/monitor_api.c sandbox/keeper/monitor_process.c) $(B)/libwick.a $(BASE)
	$(call link,$(SANDBOX_LIBRARIES))

$(B)/bench/streamer: $(call objects,bench/guest/streamer.c) $(BASE)
	$(call link)

$(B)/bench/image.ext4: $(B)/tests/probe $(B)/bench/streamer tools/make-image | needs-guest
	$(call step,MKFS)
	$(Q)tools/make-image 128M $@ $(filter-out tools/%,$^)

# A jailer copies its monitor, so this is as small as it would be shipped.
$(B)/bench/wick-vmm: $(B)/wick-vmm
	$(call step,STRIP)
	$(Q)$(CROSS)strip -R .eh_frame -R .gcc_except_table -o $@ $<

$(B)/bench/stopwatch: $(call objects,bench/guest/stopwatch.c) $(BASE)
	$(call link)

$(B)/bench/mounts/images/bench/disk: $(B)/bench/stopwatch \
		$(addprefix bench/mounts/,make_fixtures.py sizes.py workload qemu-init) | all needs-guest needs-bench
	$(call step,MKFS)
	$(Q)/usr/bin/python3 -B bench/mounts/make_fixtures.py $(B)/wick $< $(B)/bench/mounts

$(B)/bench/mounts/virtiofsd: bench/mounts/fetch-virtiofsd | needs-bench needs-emulator
	$(call step,DEB)
	$(Q)$< $@

VMRUN_FIX := $(if $(filter x86_64,$(ARCH)),$(B)/bench/vmrun_fix.so)
COUNTED_HOST := tools/kvm-host --counted $(VMRUN_FIX:%=--plugin %)
BENCH_FILES := all guest $(B)/bench/wick-vmm $(B)/bench/bench $(B)/bench/image.ext4
BENCH_FILES += $(B)/tests/built-in/images
BENCH_FILES += $(if $(CROSS),,$(B)/bench/mounts/images/bench/disk $(B)/bench/mounts/virtiofsd)
BENCH_FILES += $(VMRUN_FIX)
comma := ,
RESULTS := $(B)/bench/results
run_timings = $(1) $(HOST_OPTIONS) --memory 8192 --timeout 14400 --rw $(RESULTS) -- \
	env BENCH_SAMPLES=$(SAMPLES) BENCH_PROFILE=$(filter profile,$@) bench/run timings $(2) '$(ROWS)' $(FIRECRACKER) $(JAILER)

# By the wall clock and, without usable KVM, by the counted one too. CLOCK=real or CLOCK=counted
# chooses one, and ROWS=WORDS the rows that have those words. HOST_OPTIONS go to tools/kvm-host.
bench: $(BENCH_FILES) | needs-test
	$(Q)mkdir -p $(RESULTS)
ifneq ($(CLOCK),counted)
	$(Q)$(call run_timings,tools/with-kvm,real)
endif
ifneq ($(CLOCK),real)
	$(Q)[ -z '$(CLOCK)' ] && $(B)/wick doctor | grep -q '^ok *KVM' || \
		$(call run_timings,$(COUNTED_HOST),counted)
endif
ifeq ($(ROWS),)
	$(Q)$(MAKE) --no-print-directory bench-workspace
endif

.PHONY: bench-workspace
bench-workspace: all guest $(VMRUN_FIX) | needs-bench
	$(Q)$(if $(filter counted,$(CLOCK)),$(COUNTED_HOST),tools/with-kvm) --memory 8192 --timeout 14400 -- \
		env FILES=$(FILES) /usr/bin/python3 -B bench/workspace.py $(or $(CLOCK),real) $(SAMPLES)

$(B)/bench/tracer.so: bench/profile/tracer.c bench/profile/marks.h
$(B)/bench/vmrun_fix.so: bench/vmrun_fix.c
$(B)/bench/tracer.so $(B)/bench/vmrun_fix.so: bench/qemu_plugin.h | needs-build
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -shared -fPIC -o $@ $(filter %.c,$^)

# Where the instructions of one sample of each of ROWS went. TIMELINE=1 lists them in order.
.PHONY: profile
profile: SAMPLES := 1
profile: $(BENCH_FILES) $(B)/bench/tracer.so | needs-test
	$(Q)mkdir -p $(RESULTS)
	$(Q)$(call run_timings,$(COUNTED_HOST) --plugin $(B)/bench/tracer.so$(comma)folder=$(RESULTS),counted)
	$(Q)/usr/bin/python3 -B bench/profile/report.py $(if $(TIMELINE),--timeline) $(B)

$(B)/bench/jail: $(call objects,$(call sources,bench/jail)) $(BASE)
	$(call link)

.PHONY: bench-jail
bench-jail: all $(B)/bench/jail $(VMRUN_FIX)
	$(Q)$(COUNTED_HOST) -- bench/jail/run

.PHONY: bench-limiters
bench-limiters: $(BENCH_FILES) | needs-test
	$(Q)$(if $(filter real,$(CLOCK)),tools/with-kvm,$(COUNTED_HOST)) -- \
		bench/run limiters $(or $(CLOCK),counted) '' $(FIRECRACKER)
