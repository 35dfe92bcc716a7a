# The essentials again, on other kernels and CPUs. HOSTS=NAME chooses among them.
HOSTS := linux-5.10 linux-6.1 linux-newest 39-bits no-xsave
host_options = $(patsubst linux-%,--kernel %,$(subst 39-bits,--address-bits 39,$(subst no-,--no-,$(1))))

# These add what depends most on the host's kernel: forks, prefaulting, page servers and the jails.
ON_EACH_HOST := $(ESSENTIALS) or test_host.py or (forks_of_a_busy_guest and True) or what_was_loaded
ON_EACH_HOST += or spares_most_faults or (as_long_as_its_server and close) or (test_jailer.py and rootless)
ON_EACH_HOST += or streams_and_exit_status or the_monitor_is_jailed or each_fork_draws
ON_EACH_HOST += or no_counters or l1_cache or stands_still
ON_EACH_HOST += or files_and_owners or has_just_done or survive_a_kill or swaps_folders
# QEMU makes recent kernels end a guest that writes to read-only pmem; see docs/development.md.
EXCEPT_ON_linux-newest := and not pmem_is_the_file_itself

# Bochs is so slow that even collecting the other tests would take minutes.
ON_INTEL := tests/hosts/test_host.py $(addprefix tests/integration/test_, \
	drives.py::test_raw_drives \
	net.py::test_tcp_in_both_directions_across_a_restore_onto_another_tap \
	memory_devices.py::test_inflating_gives_memory_back_and_goes_on_after_a_restore \
	memory_devices.py::test_pmem_is_the_file_itself_also_after_a_restore \
	platform.py::test_entropy_flows_at_its_limit_and_after_a_restore \
	restore.py::test_chained_restores_under_disk_and_vsock_traffic \
	restore.py::test_vector_registers_survive \
	restore.py::test_what_was_loaded_is_what_kvm_then_holds \
	diffs.py::test_forks_of_a_busy_guest_are_whole_and_it_runs_on[True] \
	other_cpus.py::test_mitigations_for_a_safer_cpu_are_refused_where_that_msr_is_real \
	jailer.py::test_a_running_vm \
	sandboxes.py::test_each_fork_draws_its_own_random_bytes)
INTEL_FILES := pytest.ini tests/hosts tests/integration $(B)/guest $(B)/tests/probe.ext4
INTEL_FILES += $(addprefix $(B)/,wick wick-jailer wick-keeper wick-vmm wick-egress wick-fs)

.PHONY: test-hosts each-host-test move-test cgroup-lock-test test-intel
# One after the other, since each starts emulated hosts.
test-hosts:
	$(Q)$(MAKE) --no-print-directory each-host-test
	$(Q)$(MAKE) --no-print-directory move-test
	$(Q)$(MAKE) --no-print-directory cgroup-lock-test

each-host-test: $(TEST_FILES) | needs-test
	$(Q)$(foreach host,$(HOSTS),echo 'Host: $(host)' && \
		tools/kvm-host $(call host_options,$(host)) $(HOST_OPTIONS) --memory 6144 -- tests/hosts/run $(host) \
		$(PYTEST) -n 2 -m 'not soak and not local' -k '($(ON_EACH_HOST)) $(EXCEPT_ON_$(host))' \
		tests/hosts/test_host.py tests/integration &&) true

move-test: all guest | needs-test
	$(Q)$(PYTEST) tests/hosts/test_moves.py

# With one CPU, the emulated host keeps no VM of its own open.
cgroup-lock-test: all guest | needs-test needs-hosts
	$(Q)tools/kvm-host --kernel 6.1 --cpus 1 $(HOST_OPTIONS) -- $(PYTEST) tests/hosts/test_cgroup_lock.py

test-intel: all guest $(B)/tests/probe.ext4 $(B)/tests/bytecode | needs-test
	$(Q)tools/intel-host $(HOST_OPTIONS) $(INTEL_FILES:%=--with %) -- tests/hosts/run intel \
		env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTEST) -m 'not soak' $(ON_INTEL:%='%')
