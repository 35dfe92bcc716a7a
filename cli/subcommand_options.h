/* The options of all subcommands, besides a sandbox's settings, which sandbox/settings.c has. */
#pragma once

#include "sandbox/workspace.h"

enum option_id {
	OPTION_ADD = 1,
	OPTION_ALL,
	OPTION_ALLOW_HOST,
	OPTION_AS_WORKSPACE,
	OPTION_BOOT,
	OPTION_DETACH,
	OPTION_DOMAIN,
	OPTION_DRAIN,
	OPTION_EMULATE,
	OPTION_ENTRYPOINT,
	OPTION_EVENT,
	OPTION_EXCLUDE,
	OPTION_FOLLOW,
	OPTION_FORCE,
	OPTION_HELP,
	OPTION_IDLE,
	OPTION_INCLUDE,
	OPTION_INTERACTIVE,
	OPTION_JSON,
	OPTION_LIST,
	OPTION_LISTEN,
	OPTION_MAX_MEMORY,
	OPTION_MAX_OUTPUT,
	OPTION_MAX_RUN_TIME,
	OPTION_MAX_SANDBOXES,
	OPTION_MAX_SIZE,
	OPTION_MAX_STORAGE,
	OPTION_NODE,
	OPTION_OFFER_IMAGE,
	OPTION_OFFER_TEMPLATE,
	OPTION_OUT,
	OPTION_POOL,
	OPTION_READY,
	OPTION_REDO,
	OPTION_REMOVE,
	OPTION_RESULT,
	OPTION_REVIEW,
	OPTION_SELF_TEST,
	OPTION_SETUP,
	OPTION_SINCE,
	OPTION_SIZE,
	OPTION_START,
	OPTION_STAT,
	OPTION_TIMEOUT,
	OPTION_TIMINGS,
	OPTION_TLS_CERT,
	OPTION_TLS_KEY,
	OPTION_TTY,
	OPTION_WORKSPACE,
	OPTION_COUNT,
};

#define OPTIONS(...) ((const enum option_id[]){ __VA_ARGS__, 0 })
#define COMMAND_OPTIONS \
	OPTION_TTY, OPTION_INTERACTIVE, OPTION_TIMEOUT, OPTION_MAX_OUTPUT, OPTION_RESULT
#define WORKSPACE_OPTIONS OPTION_WORKSPACE, OPTION_EXCLUDE, OPTION_INCLUDE

#define DEFAULT_LISTEN "127.0.0.1:3000"

#define EMULATE_HELP \
	"  --emulate              do without KVM; slow, and meant for trying Wick out\n"
#define WORKSPACE_HELP                                                                             \
	"  --exclude PATTERN      keep such names or paths of the workspace and of live folders\n" \
	"                         from crossing; repeatable\n"                                     \
	"  --include PATTERN      let such files cross even if they hold credentials; "            \
	"repeatable\n"                                                                             \
	"  --review               have its changes wait for 'wick diff' and 'wick apply'\n"
#define TIMINGS_HELP "  --timings              print how long each step took, on standard error\n"
/* In a subcommand's help, this stands for the lines of the settings that it takes. */
#define SETTINGS_HELP "\v"
#define COMMAND_HELP                                                                            \
	"  -t, --tty              give the command a terminal\n"                                \
	"  -i, --interactive      accepted; standard input is always passed on\n"               \
	"  --timeout S            end the command after this many seconds (default 0: never)\n" \
	"  --max-output BYTES     end it when it prints more (default 0: never)\n"              \
	"  --result FILE          write why it ended, its time and its peak memory, as JSON\n"  \
	"\n"                                                                                    \
	"The exit status is the command's; 124 on time-out; 125 when Wick failed;\n"            \
	"126 if the command cannot be run; 127 if it was not found; 128+N after signal N.\n"

struct options {
	const struct subcommand *subcommand;
	struct sandbox_spec spec;	/* its lists are never NULL */
	const char *text[OPTION_COUNT]; /* the last value; "" for a switch; NULL if it is absent */
	char **lists[OPTION_COUNT];	/* every value, and then NULL */
	uint64_t numbers[OPTION_COUNT];
	double timeout_s;
	char **operands;
	size_t operand_count;
};

struct subcommand {
	const char *name; /* one or two words */
	const char *summary, *help;
	const enum option_id *options; /* OPTIONS(); or NULL */
	unsigned settings;	       /* a set of enum setting_group */
	size_t operands_min, operands_max;
	bool takes_command; /* so its options end at the first operand */
	bool needs_kvm;
	const char *program; /* the program that has the subcommand; NULL for this one */
	/* Returns the exit status, or -1. */
	int (*run)(const struct options *options, struct err *e);
};

/* @argv begins with the subcommand's last word. The result lasts as long as the process. */
must_check int options_parse(struct options *options, const struct subcommand *subcommand, int argc,
			     char **argv, struct err *e);

uint32_t options_number(const struct options *options, enum option_id id, uint32_t otherwise);
/* The command's arguments are the operands from @first on. */
struct command_spec options_command(const struct options *options, size_t first);
/* Leaves @workspace NULL unless there is a --workspace. */
must_check int options_open_workspace(const struct options *options, enum workspace_use use,
				      struct workspace **workspace, struct err *e);
bool subcommand_takes(const struct subcommand *subcommand, enum option_id id);
void subcommand_print_help(const struct subcommand *subcommand);
