#include "vmm/x86_64/cpuid.h"

#include <string.h>

#define LEAF_VENDOR 0
#define LEAF_FEATURES 1
#define LEAF_CACHES 4
#define LEAF_EXTENDED_FEATURES 7
#define LEAF_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_KVM_FEATURES 0x40000001
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_BRAND 0x80000002
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_PMU 0x80000022

struct bits {
	uint32_t leaf, subleaf;
	enum cpuid_register reg;
	uint32_t mask;
};

/* Nested guests, performance counters, shadow stacks and FRED have state that we don't save. */
static const struct bits hidden[] = {
	{ LEAF_FEATURES, 0, ECX, BIT(5) /* VMX */ | BIT(15) /* PDCM */ },
	{ LEAF_EXTENDED_FEATURES, 0, EBX, BIT(2) /* SGX */ | BIT(25) /* PT */ },
	{ LEAF_EXTENDED_FEATURES, 0, ECX,
	  BIT(5) /* WAITPKG */ | BIT(7) /* SHSTK */ | BIT(30) /* SGX */ },
	{ LEAF_EXTENDED_FEATURES, 0, EDX, BIT(19) /* LBR */ | BIT(20) /* IBT */ },
	{ LEAF_EXTENDED_FEATURES, 1, EAX, BIT(17) /* FRED */ },
	{ LEAF_AMD_FEATURES, 0, ECX, BIT(2) /* SVM */ | BIT(23) /* PERFCTR */ },
};

static const struct bits added[] = {
	{ LEAF_FEATURES, 0, ECX, BIT(24) /* TSC deadline */ | BIT(31) /* hypervisor */ },
};

/* The features that a guest may rely on. KVM changes the bits left out as the guest runs. */
static const struct bits relied_on[] = {
	{ LEAF_FEATURES, 0, ECX, ~(uint32_t)(BIT(3) /* MWAIT */ | BIT(27) /* OSXSAVE */) },
	{ LEAF_FEATURES, 0, EDX, ~(uint32_t)BIT(9) /* APIC */ },
	{ LEAF_EXTENDED_FEATURES, 0, EBX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 0, ECX, ~(uint32_t)BIT(4) /* OSPKE */ },
	{ LEAF_EXTENDED_FEATURES, 0, EDX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 1, EAX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 1, EDX, UINT32_MAX },
	{ LEAF_XSAVE, 0, EAX, UINT32_MAX },
	{ LEAF_XSAVE, 0, EDX, UINT32_MAX },
	{ LEAF_XSAVE, 1, EAX, UINT32_MAX },
	{ LEAF_KVM_FEATURES, 0, EAX, UINT32_MAX },
	{ LEAF_AMD_FEATURES, 0, ECX, UINT32_MAX },
	{ LEAF_AMD_FEATURES, 0, EDX, UINT32_MAX },
	{ LEAF_AMD_SIZES, 0, EBX, UINT32_MAX },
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

static uint32_t get(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf,
		    enum cpuid_register reg)
{
	struct kvm_cpuid_entry2 *entry = cpuid_find(cpuid, leaf, subleaf);

	return entry ? *cpuid_register_of(entry, reg) : 0;
}

static void set_bits(struct cpuid *cpuid, const struct bits *bits, uint32_t value)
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

static void get_vendor(const struct cpuid *cpuid, char name[13])
{
	const uint32_t words[] = { get(cpuid, LEAF_VENDOR, 0, EBX), get(cpuid, LEAF_VENDOR, 0, EDX),
				   get(cpuid, LEAF_VENDOR, 0, ECX) };

	memcpy(name, words, sizeof(words));
	name[sizeof(words)] = '\0';
}

static bool is_intel(const struct cpuid *cpuid)
{
	char vendor[13];

	get_vendor(cpuid, vendor);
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
	const bool intel = is_intel(cpuid);

	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		set_bits(cpuid, &hidden[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(added); i++)
		set_bits(cpuid, &added[i], UINT32_MAX);
	for (uint32_t i = 0; i < cpuid->count; i++)
		adapt_entry(&cpuid->entries[i], cpus, threads, intel);
	put_topology(cpuid, cpus, threads);
	put_brand(cpuid, intel ? "Intel(R) Xeon(R) Processor" : "AMD EPYC");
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

int cpuid_check_offered(const struct cpuid *guest, const struct cpuid *offered, struct err *e)
{
	static const char *const names[] = { "EAX", "EBX", "ECX", "EDX" };
	char saved_vendor[13], host_vendor[13];

	get_vendor(guest, saved_vendor);
	get_vendor(offered, host_vendor);
	if (strcmp(saved_vendor, host_vendor) != 0)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "it was taken on a CPU from %s, and this one is from %s; "
			       "take a new snapshot here",
			       saved_vendor, host_vendor);
	for (size_t i = 0; i < ARRAY_SIZE(relied_on); i++) {
		const struct bits *b = &relied_on[i];
		uint32_t lacking = get(guest, b->leaf, b->subleaf, b->reg) & b->mask &
				   ~get(offered, b->leaf, b->subleaf, b->reg);

		if (lacking)
			return fail_as(e, ERR_INCOMPATIBLE,
				       "the guest has a CPU feature that this host lacks (CPUID "
				       "%#x.%u, %s bit %d); take a new snapshot here",
				       b->leaf, b->subleaf, names[b->reg], __builtin_ctz(lacking));
	}
	return 0;
}
