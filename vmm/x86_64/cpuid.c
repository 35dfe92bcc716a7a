#include "vmm/x86_64/cpuid.h"

#include <cpuid.h>
#include <string.h>

/* Nested guests, performance counters, shadow stacks and FRED have state that we don't save. */
static const struct cpuid_bits hidden[] = {
	{ LEAF_FEATURES, 0, ECX, BIT(5) /* VMX */ | BIT(15) /* PDCM */ },
	{ LEAF_EXTENDED_FEATURES, 0, EBX, BIT(2) /* SGX */ | BIT(25) /* PT */ },
	{ LEAF_EXTENDED_FEATURES, 0, ECX,
	  BIT(5) /* WAITPKG */ | BIT(7) /* SHSTK */ | BIT(30) /* SGX */ },
	{ LEAF_EXTENDED_FEATURES, 0, EDX, BIT(19) /* LBR */ | BIT(20) /* IBT */ },
	{ LEAF_EXTENDED_FEATURES, 1, EAX, BIT(17) /* FRED */ },
	{ LEAF_XSAVE, 1, ECX, BIT(11) | BIT(12) /* the state of SHSTK and IBT */ },
	{ LEAF_AMD_FEATURES, 0, ECX, BIT(2) /* SVM */ | BIT(23) /* PERFCTR */ },
};

static const struct cpuid_bits added[] = {
	{ LEAF_FEATURES, 0, ECX, BIT(24) /* TSC deadline */ | BIT(31) /* hypervisor */ },
};

/* KVM repeats AMD's speculation controls in Intel's bits, and its releases differ in which. */
static const struct cpuid_bits intel_aliases = {
	.leaf = LEAF_EXTENDED_FEATURES,
	.reg = EDX,
	.mask = BIT(26) /* IBRS */ | BIT(27) /* STIBP */ | BIT(31) /* SSBD */,
};

struct kvm_cpuid_entry2 *cpuid_find(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf)
{
	for (uint32_t i = 0; i < cpuid->count; i++) {
		if (cpuid->entries[i].function == leaf && cpuid->entries[i].index == subleaf)
			return (struct kvm_cpuid_entry2 *)&cpuid->entries[i];
	}
	return NULL;
}

uint32_t *cpuid_register_of(struct kvm_cpuid_entry2 *entry, enum cpuid_register reg)
{
	return (uint32_t *[]){ &entry->eax, &entry->ebx, &entry->ecx, &entry->edx }[reg];
}

uint32_t cpuid_get(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf,
		   enum cpuid_register reg)
{
	struct kvm_cpuid_entry2 *entry = cpuid_find(cpuid, leaf, subleaf);

	return entry ? *cpuid_register_of(entry, reg) : 0;
}

void cpuid_set_bits(struct cpuid *cpuid, const struct cpuid_bits *bits, uint32_t value)
{
	struct kvm_cpuid_entry2 *entry = cpuid_find(cpuid, bits->leaf, bits->subleaf);

	if (entry) {
		uint32_t *reg = cpuid_register_of(entry, bits->reg);

		*reg = (*reg & ~bits->mask) | (value & bits->mask);
	}
}

static void set_field(uint32_t *reg, unsigned low, unsigned width, uint32_t value)
{
	*reg = (*reg & ~((BIT(width) - 1) << low)) | value << low;
}

static void put(struct cpuid *cpuid, struct kvm_cpuid_entry2 entry)
{
	struct kvm_cpuid_entry2 *slot = cpuid_find(cpuid, entry.function, entry.index);

	if (!slot && cpuid->count < CPUID_ENTRIES_MAX)
		slot = &cpuid->entries[cpuid->count++];
	if (slot)
		*slot = entry;
}

void cpuid_vendor(const struct cpuid *cpuid, char name[CPUID_VENDOR_SIZE])
{
	const uint32_t words[] = { cpuid_get(cpuid, LEAF_VENDOR, 0, EBX),
				   cpuid_get(cpuid, LEAF_VENDOR, 0, EDX),
				   cpuid_get(cpuid, LEAF_VENDOR, 0, ECX) };

	memcpy(name, words, sizeof(words));
	name[sizeof(words)] = '\0';
}

bool cpuid_is_intel(const struct cpuid *cpuid)
{
	char vendor[CPUID_VENDOR_SIZE];

	cpuid_vendor(cpuid, vendor);
	return strcmp(vendor, "GenuineIntel") == 0;
}

static unsigned threads_per_core(const struct machine_config *config)
{
	return config->smt && config->vcpu_count > 1 ? 2 : 1;
}

static unsigned bits_to_number(unsigned count)
{
	return count > 1 ? 32 - __builtin_clz(count - 1) : 0;
}

static void describe_cache(struct kvm_cpuid_entry2 *entry, unsigned cpus, unsigned threads)
{
	unsigned level = entry->eax >> 5 & 7;

	if (level == 0)
		return;
	set_field(&entry->eax, 14, 12, (level < 3 ? threads : cpus) - 1);
	if (entry->function == LEAF_CACHES)
		set_field(&entry->eax, 26, 6, cpus / threads - 1);
}

static void adapt_entry(struct kvm_cpuid_entry2 *entry, unsigned cpus, unsigned threads, bool intel)
{
	switch (entry->function) {
	case LEAF_FEATURES:
		set_field(&entry->ebx, 16, 8, BIT(bits_to_number(cpus)));
		set_field(&entry->edx, 28, 1, cpus > 1);
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		describe_cache(entry, cpus, threads);
		break;
	case LEAF_AMD_FEATURES:
		set_field(&entry->ecx, 22, 1, !intel); /* the topology leaves are valid */
		break;
	case LEAF_AMD_SIZES:
		entry->ecx = intel ? 0 : bits_to_number(cpus) << 12 | (cpus - 1);
		break;
	case LEAF_PMU:
	case LEAF_AMD_PMU:
	case LEAF_SVM:
	case LEAF_AMD_ENCRYPTION:
	case LEAF_TOPOLOGY_V2:
		entry->eax = entry->ebx = entry->ecx = entry->edx = 0;
		break;
	default:
		break;
	}
}

static void put_topology(struct cpuid *cpuid, unsigned cpus, unsigned threads)
{
	enum { LEVEL_END, LEVEL_THREAD, LEVEL_CORE };
	const unsigned levels[][2] = { { LEVEL_THREAD, threads },
				       { LEVEL_CORE, cpus },
				       { LEVEL_END, 0 } };

	for (uint32_t i = 0; i < ARRAY_SIZE(levels); i++)
		put(cpuid, (struct kvm_cpuid_entry2){ .function = LEAF_TOPOLOGY,
						      .index = i,
						      .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
						      .eax = bits_to_number(levels[i][1]),
						      .ebx = levels[i][1],
						      .ecx = levels[i][0] << 8 | i });
}

static void put_brand(struct cpuid *cpuid, const char *brand)
{
	uint32_t words[3][4] = { { 0 } };

	memcpy(words, brand, strlen(brand) + 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(words); i++)
		put(cpuid, (struct kvm_cpuid_entry2){ .function = LEAF_BRAND + i,
						      .eax = words[i][0],
						      .ebx = words[i][1],
						      .ecx = words[i][2],
						      .edx = words[i][3] });
}

void cpuid_normalize(struct cpuid *cpuid, const struct machine_config *config)
{
	const unsigned cpus = config->vcpu_count, threads = threads_per_core(config);
	const bool intel = cpuid_is_intel(cpuid);

	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		cpuid_set_bits(cpuid, &hidden[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(added); i++)
		cpuid_set_bits(cpuid, &added[i], UINT32_MAX);
	if (!intel)
		cpuid_set_bits(cpuid, &intel_aliases, 0);
	for (uint32_t i = 0; i < cpuid->count; i++)
		adapt_entry(&cpuid->entries[i], cpus, threads, intel);
	put_topology(cpuid, cpus, threads);
	put_brand(cpuid, intel ? "Intel(R) Xeon(R) Processor" : "AMD EPYC");
}

void cpuid_add_l1_cache(struct cpuid *cpuid)
{
	struct kvm_cpuid_entry2 entry = { .function = LEAF_AMD_L1_CACHE };

	if (cpuid_is_intel(cpuid) || cpuid_get(cpuid, entry.function, 0, ECX))
		return;
	__cpuid(entry.function, entry.eax, entry.ebx, entry.ecx, entry.edx);
	put(cpuid, entry);
}

uint32_t cpuid_alias_bits(const struct cpuid *cpuid, const struct cpuid_bits *bits)
{
	const bool is_aliased = bits->leaf == intel_aliases.leaf &&
				bits->subleaf == intel_aliases.subleaf &&
				bits->reg == intel_aliases.reg;

	return is_aliased && !cpuid_is_intel(cpuid) ? intel_aliases.mask : 0;
}

void cpuid_drop_empty(struct cpuid *cpuid)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cpuid->count; i++) {
		const struct kvm_cpuid_entry2 entry = cpuid->entries[i];

		if (entry.eax || entry.ebx || entry.ecx || entry.edx || entry.flags)
			cpuid->entries[kept++] = entry;
	}
	cpuid->count = kept;
}

void cpuid_set_apic_id(struct cpuid *cpuid, const struct machine_config *config, unsigned id)
{
	const unsigned threads = threads_per_core(config);

	for (uint32_t i = 0; i < cpuid->count; i++) {
		struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];

		if (entry->function == LEAF_FEATURES) {
			set_field(&entry->ebx, 24, 8, id);
		} else if (entry->function == LEAF_TOPOLOGY) {
			entry->edx = id;
		} else if (entry->function == LEAF_AMD_TOPOLOGY) {
			entry->eax = id;
			entry->ebx = (threads - 1) << 8 | id / threads;
			entry->ecx = 0;
		}
	}
}
