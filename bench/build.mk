$(B)/bench/bench: $(call objects,$(call sources,bench sandbox)) $(BASE)
	$(call link,-ljansson -lxxhash)

# CLOCK=real measures by the wall clock, on this machine's KVM if it has a usable one.
BENCH_HOST := $(if $(filter real,$(CLOCK)),tools/with-kvm,tools/kvm-host --counted)

bench: all guest $(B)/tests/probe.ext4 $(B)/bench/bench
	$(Q)$(BENCH_HOST) --memory 8192 -- bench/run timings $(or $(CLOCK),counted) $(FIRECRACKER)

$(B)/bench/jail: $(call objects,$(call sources,bench/jail)) $(BASE)
	$(call link)

.PHONY: bench-jail
bench-jail: all $(B)/bench/jail
	$(Q)tools/kvm-host --counted -- bench/jail/run

.PHONY: bench-limiters
bench-limiters: all guest $(B)/tests/probe.ext4 $(B)/bench/bench | needs-test
	$(Q)$(BENCH_HOST) -- bench/run limiters $(or $(CLOCK),counted) $(FIRECRACKER)
