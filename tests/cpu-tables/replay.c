/*
 * Puts every pair of recorded CPU tables through the checks of a load, and prints each verdict.
 * Fails if a kernel's upgrade is refused, or a move within one vendor and one baseline.
 */
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/cpu_baseline.h"
#include "base/json.h"
#include "vmm/aarch64/register_check.h"
#include "vmm/x86_64/cpu_check.h"
#include "vmm/x86_64/cpu_template.h"

#define TABLES_MAX 256

struct table {
	const char *name;
	unsigned long kernel;  /* major and minor, as one number */
	json_t *arm_registers; /* or NULL */
	uint64_t model;	       /* the CPU's signature, or its MIDR */
	struct cpu_model x86;
};

static struct table tables[TABLES_MAX];
static size_t table_count;

static uint64_t number_in(json_t *object, const char *key)
{
	const char *text = text_at(object, key);

	return strncmp(text, "0b", 2) == 0 ? strtoull(text + 2, NULL, 2) : strtoull(text, NULL, 16);
}

static json_t *find_register(json_t *list, uint64_t address)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		if (number_in(json_array_get(list, i), "addr") == address)
			return json_array_get(list, i);
	}
	return NULL;
}

static void add_leaf(struct cpuid *cpuid, json_t *leaf)
{
	struct kvm_cpuid_entry2 *entry = &cpuid->entries[cpuid->count++];
	json_t *registers = json_object_get(leaf, "modifiers");

	entry->function = number_in(leaf, "leaf");
	entry->index = number_in(leaf, "subleaf");
	for (size_t i = 0; i < json_array_size(registers); i++) {
		json_t *item = json_array_get(registers, i);
		const char *name = text_at(item, "register");

		if (strlen(name) != 3 || name[1] < 'a' || name[1] > 'd')
			errx(2, "read a table: '%s' is no register", name);
		*cpuid_register_of(entry, name[1] - 'a') = number_in(item, "bitmap");
	}
}

static void read_table(struct table *table, const char *path)
{
	json_error_t error;
	json_t *file = json_load_file(path, 0, &error);
	json_t *config = json_object_get(file, "guest_cpu_config");
	json_t *leaves = json_object_get(config, "cpuid_modifiers");
	char *rest;

	if (!config || json_array_size(leaves) > CPUID_ENTRIES_MAX)
		errx(2, "read %s: %s", path, file ? "it is not a CPU fingerprint" : error.text);
	table->name = basename(path);
	table->kernel = strtoul(text_at(file, "kernel_version"), &rest, 10) * 1000;
	table->kernel += *rest ? strtoul(rest + 1, NULL, 10) : 0;
	table->arm_registers = json_object_get(config, "reg_modifiers");
	for (size_t i = 0; i < json_array_size(leaves); i++)
		add_leaf(&table->x86.cpuid, json_array_get(leaves, i));
	table->x86.arch_capabilities = number_in(
		find_register(json_object_get(config, "msr_modifiers"), MSR_ARCH_CAPABILITIES),
		"bitmap");
	table->model = table->arm_registers ?
			       number_in(find_register(table->arm_registers, MIDR), "bitmap") :
			       cpuid_get(&table->x86.cpuid, LEAF_FEATURES, 0, EAX);
}

/* As if the new host's KVM let no ID register be changed. */
static int move_on_arm(const struct table *from, const struct table *to, struct err *e)
{
	if (register_check_id(MIDR, from->model, to->model, e) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(from->arm_registers); i++) {
		json_t *saved = json_array_get(from->arm_registers, i);
		const uint64_t id = number_in(saved, "addr");
		json_t *offered = find_register(to->arm_registers, id);

		if (!offered && register_check_missing(id, e) < 0)
			return -1;
		if (offered && register_is_id(id) &&
		    register_check_id(id, number_in(saved, "bitmap"), number_in(offered, "bitmap"),
				      e) < 0)
			return -1;
	}
	return 0;
}

static int offer(const struct table *host, enum cpu_baseline baseline, struct cpu_model *model,
		 struct err *e)
{
	json_auto_t *json = json_pack("{ss}", "baseline", cpu_baseline_names[baseline]);
	scoped_heap void *template = xzalloc(cpu_schema.size);

	*model = host->x86;
	if (fields_parse(&cpu_schema, json, template, e) < 0)
		return -1;
	return cpu_model_shape(model, &(struct machine_config){ .vcpu_count = 1 }, template, -1, e);
}

static int move_on_x86(const struct cpu_model *guest, const struct cpu_model *offered,
		       struct err *e)
{
	if (cpu_check_features(&guest->cpuid, &offered->cpuid, e) < 0)
		return -1;
	if (!arch_capabilities_matter(&guest->cpuid))
		return 0;
	return cpu_check_mitigations(guest->arch_capabilities, offered->arch_capabilities, e);
}

/* A CPU with AVX2, or with AVX-512 VL, has the rest of that level too. */
static bool has_vectors(const struct table *host, enum cpu_baseline baseline)
{
	return cpuid_get(&host->x86.cpuid, LEAF_EXTENDED_FEATURES, 0, EBX) &
	       BIT(baseline == CPU_BASELINE_V4 ? 31 : 5);
}

/* Returns false for a refusal that breaks a promise. */
static bool replay(const struct table *from, const struct table *to, enum cpu_baseline baseline)
{
	static struct cpu_model guest, offered;
	bool must_load = from->model == to->model && from->kernel <= to->kernel;
	struct err e;
	int result;

	if (!from->arm_registers != !to->arm_registers || (from->arm_registers && baseline))
		return true;
	if (from->arm_registers) {
		result = move_on_arm(from, to, &e);
	} else {
		if (offer(from, baseline, &guest, &e) < 0 ||
		    offer(to, baseline, &offered, &e) < 0) {
			printf("%s\t%s\t%s\tnot tried: %s\n", from->name, to->name,
			       cpu_baseline_names[baseline], e.text);
			return !has_vectors(from, baseline) || !has_vectors(to, baseline);
		}
		must_load |= baseline &&
			     cpuid_is_intel(&guest.cpuid) == cpuid_is_intel(&offered.cpuid) &&
			     is_zen3_or_later(&guest.cpuid) == is_zen3_or_later(&offered.cpuid);
		result = move_on_x86(&guest, &offered, &e);
	}
	printf("%s\t%s\t%s\t%s%s\n", from->name, to->name, cpu_baseline_names[baseline],
	       result == 0 ? "loads" :
	       must_load   ? "WRONGLY refused: " :
			     "refused: ",
	       result == 0 ? "" : e.text);
	return result == 0 || !must_load;
}

int main(int argc, char **argv)
{
	scoped_heap char *pattern = xasprintf("%s/*.json", argc == 2 ? argv[1] : "");
	size_t faults = 0;
	glob_t found;

	if (argc != 2 || !*argv[1] || glob(pattern, 0, NULL, &found) != 0 ||
	    found.gl_pathc > TABLES_MAX)
		errx(2, "give a folder with 1 to %d fingerprints, named *.json", TABLES_MAX);
	for (; table_count < found.gl_pathc; table_count++)
		read_table(&tables[table_count], found.gl_pathv[table_count]);
	for (enum cpu_baseline baseline = 0; cpu_baseline_names[baseline]; baseline++) {
		for (size_t from = 0; from < table_count; from++) {
			for (size_t to = 0; to < table_count; to++)
				faults += from != to &&
					  !replay(&tables[from], &tables[to], baseline);
		}
	}
	if (faults)
		errx(1, "%zu moves that must work are refused", faults);
	return 0;
}
