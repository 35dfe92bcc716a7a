#include "sandbox/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/json.h"

#define CONNECTIONS_MAX 512 /* with 256 commands, within the monitor's limit */

#define IN(of_group, member, request_key) \
	.group = (of_group), .offset = offsetof(struct sandbox_spec, member), .key = (request_key)
#define HELP(value, text) .value_name = (value), .help = (text)

/* clang-format off */
const struct setting sandbox_settings[] = {
	{ "name", SETTING_TEXT, IN(SETTINGS_NAME, name, "name"),
	  HELP("NAME", "its id (default: a random one)") },
	{ "image", SETTING_TEXT, IN(SETTINGS_IMAGE, image, "image"),
	  HELP("NAME", "start from this image, and pull it if the store lacks it") },
	{ "template", SETTING_TEXT, IN(SETTINGS_TEMPLATE, template, "template"),
	  HELP("NAME", "start from this template (default: the built-in BusyBox)") },
	{ "cpus", SETTING_COUNT, .min = 1, .max = SANDBOX_CPUS_MAX,
	  IN(SETTINGS_SIZE, size.cpus, "cpus"), HELP("N", "vCPUs, 1 to 32 (default 1)") },
	{ "memory", SETTING_COUNT, .min = SANDBOX_MEMORY_MIB_MIN, .max = SANDBOX_MIB_MAX,
	  IN(SETTINGS_SIZE, size.memory_mib, "memory_mib"), HELP("MIB", "RAM, from 64 (default 256)") },
	{ "disk", SETTING_COUNT, .min = 1, .max = SANDBOX_MIB_MAX,
	  IN(SETTINGS_SIZE, size.disk_mib, "disk_mib"),
	  HELP("MIB", "the whole disk, with the image (default 10240)") },
	{ "cpu-baseline", SETTING_CHOICE, .min = CPU_BASELINE_V3, .max = CPU_BASELINE_V4,
	  IN(SETTINGS_SIZE, size.cpu_baseline, "cpu_baseline"), .names = cpu_baseline_names,
	  HELP("NAME", "x86-64-v3 or x86-64-v4, so that its memory can move between\n"
		       "unlike hosts (default: all of this host's CPU features)") },
	{ "io-rate", SETTING_COUNT, .max = SANDBOX_MIB_MAX,
	  IN(SETTINGS_LIMITS, limits.io_mib_per_s, "io_mib_per_s"),
	  HELP("MIB", "the disk's speed in a second (default: no limit)") },
	{ "iops", SETTING_COUNT, .max = UINT32_MAX, IN(SETTINGS_LIMITS, limits.iops, "iops"),
	  HELP("N", "the disk's requests in a second (default: no limit)") },
	{ "max-processes", SETTING_COUNT, .min = 1, .max = SANDBOX_PROCESSES_MAX,
	  IN(SETTINGS_LIMITS, limits.processes, "max_processes"),
	  HELP("N", "of a command, with threads (default 2 for each MiB of RAM)") },
	{ "audit-bytes", SETTING_COUNT, .max = MiB,
	  IN(SETTINGS_LIMITS, limits.audit_bytes, "audit_bytes"),
	  HELP("N", "keep this much of each stream in the audit trail") },
	{ "lifetime", SETTING_COUNT, .max = SANDBOX_SECONDS_MAX,
	  IN(SETTINGS_LIFETIME, limits.lifetime_s, "lifetime_s"),
	  HELP("S", "remove it once it has run this long without a pause;\n"
		    "one with changes for its workspace is paused instead") },
	{ "allow", SETTING_LIST, IN(SETTINGS_RULES, network.allow, "allow"),
	  HELP("RULE", "let it reach these hosts; see 'wick allow --help'; repeatable") },
	{ "secret", SETTING_LIST, IN(SETTINGS_SECRETS, network.secrets, "secret"),
	  HELP("NAME@HOST", "put the host's $NAME into requests to HOST, in place of the\n"
			    "placeholder that the sandbox gets; repeatable") },
	{ "publish", SETTING_LIST, 'p', IN(SETTINGS_PORTS, network.publish, "publish"),
	  HELP("[[ADDRESS:]HOST_PORT:]GUEST_PORT",
	       "make its port reachable, on 127.0.0.1 by default; repeatable") },
	{ "max-connections", SETTING_COUNT, .min = 1, .max = CONNECTIONS_MAX,
	  IN(SETTINGS_CAPS, network.max_connections, "max_connections"),
	  HELP("N", "that are open at once, up to 512 (default 256)") },
	{ "net-rate", SETTING_BYTES, .min = 1, .max = INT64_MAX,
	  IN(SETTINGS_CAPS, network.bytes_per_s, "net_bytes_per_s"), .stored_key = "bytes_per_s",
	  HELP("BYTES", "in a second, with K, M or G (default: no limit)") },
	{ "max-traffic", SETTING_BYTES, .min = 1, .max = INT64_MAX,
	  IN(SETTINGS_CAPS, network.max_traffic, "max_traffic"),
	  HELP("BYTES", "in all (default: no limit)") },
	{ "volume", SETTING_LIST, 'v', IN(SETTINGS_MOUNTS, mounts.list, "volume"),
	  HELP("SOURCE:PATH[:ro]",
	       "mount a host folder or file, such as . or ./src, whose changes\n"
	       "are live and have no undo; a SOURCE without a '/' is a volume;\n"
	       "repeatable") },
	{ "env", SETTING_PAIRS, 'e', IN(SETTINGS_DEFAULTS, defaults.env, "env"),
	  HELP("NAME[=VALUE]", "set a variable, or pass on the host's; repeatable") },
	{ "user", SETTING_TEXT, 'u', IN(SETTINGS_DEFAULTS, defaults.user, "user"),
	  HELP("USER[:GROUP]", "run as this user (default: the image's, or root)") },
	{ "workdir", SETTING_TEXT, 'w', IN(SETTINGS_DEFAULTS, defaults.dir, "workdir"),
	  HELP("FOLDER", "start in this folder (default: the image's, or /)") },
	{ "label", SETTING_PAIRS, IN(SETTINGS_LABELS, labels, "label"),
	  HELP("KEY=VALUE", "for the audit trail; repeatable") },
	{ 0 },
};
/* clang-format on */

static bool parse_bytes(const char *text, uint64_t max, uint64_t *number)
{
	static const char units[] = "KMGT";
	const size_t len = strspn(text, "0123456789");
	const char *unit = text[len] ? strchr(units, toupper((unsigned char)text[len])) : NULL;
	const int shift = unit ? 10 * (int)(unit - units + 1) : 0;

	if (text[len + !!unit] || !parse_u64(text, len, max >> shift, number))
		return false;
	*number <<= shift;
	return true;
}

/* Gives 0 for any other text. */
static uint64_t find_choice(const struct setting *setting, const char *text)
{
	for (uint64_t number = setting->min; number <= setting->max; number++) {
		if (strcmp(setting->names[number], text) == 0)
			return number;
	}
	return 0;
}

static int refuse_choice(const struct setting *setting, const char *text, struct err *e)
{
	scoped_buffer names = { 0 };

	for (uint64_t number = setting->min; number <= setting->max; number++)
		buffer_printf(&names, "%s%s", names.len ? " or " : "", setting->names[number]);
	return fail_as(e, ERR_INVALID, "--%s '%s' is invalid; give %.*s", setting->flag, text,
		       (int)names.len, (char *)names.bytes);
}

int setting_parse_number(const struct setting *setting, const char *text, uint64_t *number,
			 struct err *e)
{
	if (setting->kind == SETTING_CHOICE) {
		*number = find_choice(setting, text);
		return *number ? 0 : refuse_choice(setting, text, e);
	}
	if (setting->kind == SETTING_BYTES) {
		if (parse_bytes(text, setting->max, number) && *number >= setting->min)
			return 0;
		return fail_as(e, ERR_INVALID,
			       "--%s '%s' is invalid; give a number of bytes from %" PRIu64
			       ", perhaps with K, M, G or T",
			       setting->flag, text, setting->min);
	}
	if (parse_u64(text, strlen(text), setting->max, number) && *number >= setting->min)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "--%s '%s' is invalid; give a whole number from %" PRIu64 " to %" PRIu64,
		       setting->flag, text, setting->min, setting->max);
}

static void *member_of(const struct setting *setting, const struct sandbox_spec *spec)
{
	return (char *)spec + setting->offset;
}

void setting_set_number(const struct setting *setting, struct sandbox_spec *spec, uint64_t number)
{
	if (setting->kind == SETTING_BYTES)
		*(uint64_t *)member_of(setting, spec) = number;
	else
		*(uint32_t *)member_of(setting, spec) = number;
}

void setting_set_strings(const struct setting *setting, struct sandbox_spec *spec,
			 char *const *values)
{
	if (setting->kind == SETTING_TEXT)
		*(const char **)member_of(setting, spec) = values[0];
	else
		*(char *const **)member_of(setting, spec) = values;
}

void settings_store(const struct sandbox_spec *spec, unsigned groups, json_t *object)
{
	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		if (!(setting->group & groups) || !setting_is_number(setting))
			continue;

		void *member = member_of(setting, spec);
		const bool is_wide = setting->kind == SETTING_BYTES;
		const uint64_t number = is_wide ? *(uint64_t *)member : *(uint32_t *)member;
		const char *key = setting->stored_key ?: setting->key;

		if (setting->kind == SETTING_CHOICE && number)
			json_object_set_new(object, key, json_string(setting->names[number]));
		else if (setting->kind == SETTING_CHOICE)
			json_object_del(object, key);
		else if (number || setting->group != SETTINGS_CAPS)
			json_object_set_new(object, key, json_integer((json_int_t)number));
	}
}

void settings_load(struct sandbox_spec *spec, unsigned groups, json_t *object)
{
	for (const struct setting *setting = sandbox_settings; setting->flag; setting++) {
		const char *key = setting->stored_key ?: setting->key;

		if (!(setting->group & groups) || !setting_is_number(setting))
			continue;
		if (setting->kind == SETTING_CHOICE)
			setting_set_number(setting, spec,
					   find_choice(setting, text_at(object, key)));
		else
			setting_set_number(setting, spec, number_at(object, key));
	}
}
