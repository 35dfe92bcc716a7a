$(B)/tests/replay-cpu-tables: $(call objects,tests/cpu-tables/replay.c vmm/aarch64/register_check.c \
		vmm/cpu_template_parse.c $(patsubst %,vmm/x86_64/%.c,cpu_baseline cpu_check cpu_template cpuid)) $(BASE)
	$(call link,-ljansson)

# TABLES is a folder of CPU fingerprints, as docs/development.md describes them.
.PHONY: check-cpu-tables
check-cpu-tables: $(B)/tests/replay-cpu-tables
	$(Q)$< '$(TABLES)'
