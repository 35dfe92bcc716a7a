/* wick audit, and wick audit-limit */
#include "sandbox/audit.h"

#include <inttypes.h>

#include "cli/commands.h"
#include "cli/print.h"

static int audit(const struct options *options, struct err *e)
{
	const struct audit_query query = {
		.sandbox = options->operands[0],
		.events = options->lists[OPTION_EVENT],
		.labels = options->spec.labels,
		.since = options->text[OPTION_SINCE],
		.follows = options->text[OPTION_FOLLOW],
	};

	return audit_print(&query, stdout, e);
}

const struct subcommand audit_command = {
	.name = "audit",
	.summary = "show what sandboxes have done",
	.help = "Usage: wick audit [OPTION]... [SANDBOX]\n"
		"Print the audit trail, as JSON Lines, oldest first.\n"
		"\n"
		"  --event NAME       only these, such as exec, exit or limit; repeatable\n"
		"  --label KEY=VALUE  only those with this label; repeatable\n"
		"  --since WHEN       an age such as 15m, or a time in UTC such as "
		"2030-01-31T12:00\n"
		"  -f, --follow       go on printing new ones\n",
	.options = OPTIONS(OPTION_EVENT, OPTION_SINCE, OPTION_FOLLOW, OPTION_JSON),
	.settings = SETTINGS_LABELS,
	.operands_max = 1,
	.run = audit,
};

static int audit_limit(const struct options *options, struct err *e)
{
	const char *text = options->operands[0];
	struct audit_usage usage;
	uint64_t mib = 0;

	if (text && (!parse_u64(text, strlen(text), AUDIT_LIMIT_MAX_MIB, &mib) || !mib))
		return fail(e, "the limit '%.200s' is invalid; give a number of MiB from 1 to %d",
			    text, AUDIT_LIMIT_MAX_MIB);
	if (audit_measure(mib, &usage, e) < 0)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_pack("{sI sI sI}", "max_mib",
					    (json_int_t)(usage.max_bytes / MiB), "bytes",
					    (json_int_t)usage.counted, "exempt_bytes",
					    (json_int_t)usage.exempt));
	printf("The audit trail takes %.1f of %" PRIu64 " MiB.\n", (double)usage.counted / MiB,
	       usage.max_bytes / MiB);
	if (usage.exempt)
		printf("Another %.1f MiB are from before it had a limit, and stay until you set "
		       "one.\n",
		       (double)usage.exempt / MiB);
	return 0;
}

const struct subcommand audit_limit_command = {
	.name = "audit-limit",
	.summary = "show or set how large the audit trail may grow",
	.help = "Usage: wick audit-limit [--json] [MIB]\n"
		"Print the audit trail's size and its limit, which is 1024 MiB by default. With "
		"MIB,\n"
		"set the limit for this store, and at once drop what does not fit.\n",
	.options = OPTIONS(OPTION_JSON),
	.operands_max = 1,
	.run = audit_limit,
};
