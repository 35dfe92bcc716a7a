/* The options of all subcommands. Each says which it takes. */
#pragma once

#include "base/buffer.h"
#include "sandbox/sandbox.h"

enum option_id {
	OPTION_ADD,
	OPTION_ALL,
	OPTION_ALLOW,
	OPTION_ALLOW_HOST,
	OPTION_AS_WORKSPACE,
	OPTION_AUDIT_BYTES,
	OPTION_BOOT,
	OPTION_CPUS,
	OPTION_DETACH,
	OPTION_DISK,
	OPTION_DOMAIN,
	OPTION_DRAIN,
	OPTION_EMULATE,
	OPTION_ENTRYPOINT,
	OPTION_ENV,
	OPTION_EVENT,
	OPTION_EXCLUDE,
	OPTION_FOLLOW,
	OPTION_FORCE,
	OPTION_HELP,
	OPTION_IDLE,
	OPTION_IMAGE,
	OPTION_INCLUDE,
	OPTION_INTERACTIVE,
	OPTION_IOPS,
	OPTION_IO_RATE,
	OPTION_JSON,
	OPTION_LABEL,
	OPTION_LIFETIME,
	OPTION_LIST,
	OPTION_LISTEN,
	OPTION_MAX_CONNECTIONS,
	OPTION_MAX_MEMORY,
	OPTION_MAX_OUTPUT,
	OPTION_MAX_PROCESSES,
	OPTION_MAX_RUN_TIME,
	OPTION_MAX_SANDBOXES,
	OPTION_MAX_SIZE,
	OPTION_MAX_STORAGE,
	OPTION_MAX_TRAFFIC,
	OPTION_MEMORY,
	OPTION_NAME,
	OPTION_NET_RATE,
	OPTION_NODE,
	OPTION_OFFER_IMAGE,
	OPTION_OFFER_TEMPLATE,
	OPTION_OUT,
	OPTION_POOL,
	OPTION_PUBLISH,
	OPTION_READY,
	OPTION_REDO,
	OPTION_REMOVE,
	OPTION_RESULT,
	OPTION_REVIEW,
	OPTION_SECRET,
	OPTION_SETUP,
	OPTION_SINCE,
	OPTION_START,
	OPTION_STAT,
	OPTION_TEMPLATE,
	OPTION_TIMEOUT,
	OPTION_TIMINGS,
	OPTION_TLS_CERT,
	OPTION_TLS_KEY,
	OPTION_TTY,
	OPTION_USER,
	OPTION_WORKDIR,
	OPTION_WORKSPACE,
	OPTION_COUNT,
};

typedef unsigned __int128 option_set;
#define TAKES(id) ((option_set)1 << (id))
_Static_assert(OPTION_COUNT <= 128, "a subcommand's options are the bits of an option_set");

#define SIZE_OPTIONS (TAKES(OPTION_CPUS) | TAKES(OPTION_MEMORY) | TAKES(OPTION_DISK))
#define SETTING_OPTIONS (TAKES(OPTION_ENV) | TAKES(OPTION_USER) | TAKES(OPTION_WORKDIR))
#define CAP_OPTIONS \
	(TAKES(OPTION_MAX_CONNECTIONS) | TAKES(OPTION_NET_RATE) | TAKES(OPTION_MAX_TRAFFIC))
#define NETWORK_OPTIONS (TAKES(OPTION_ALLOW) | TAKES(OPTION_SECRET) | CAP_OPTIONS)
#define SANDBOX_OPTIONS                                                                        \
	(TAKES(OPTION_IMAGE) | TAKES(OPTION_TEMPLATE) | SIZE_OPTIONS | TAKES(OPTION_IO_RATE) | \
	 TAKES(OPTION_IOPS) | TAKES(OPTION_MAX_PROCESSES) | TAKES(OPTION_AUDIT_BYTES) |        \
	 TAKES(OPTION_TIMINGS) | NETWORK_OPTIONS | TAKES(OPTION_PUBLISH))
#define COMMAND_OPTIONS                                                                            \
	(SETTING_OPTIONS | TAKES(OPTION_TTY) | TAKES(OPTION_INTERACTIVE) | TAKES(OPTION_TIMEOUT) | \
	 TAKES(OPTION_MAX_OUTPUT) | TAKES(OPTION_RESULT) | TAKES(OPTION_LABEL))

#define WORKSPACE_OPTIONS                                                          \
	(TAKES(OPTION_WORKSPACE) | TAKES(OPTION_EXCLUDE) | TAKES(OPTION_INCLUDE) | \
	 TAKES(OPTION_REVIEW))

#define DEFAULT_LISTEN "127.0.0.1:3000"

#define EMULATE_HELP \
	"  --emulate              do without KVM; slow, and meant for trying Wick out\n"
#define WORKSPACE_HELP                                                                         \
	"  --exclude PATTERN      keep such names or paths of the workspace from crossing; "   \
	"repeatable\n"                                                                         \
	"  --include PATTERN      send such files even if they hold credentials; repeatable\n" \
	"  --review               have its changes wait for 'wick diff' and 'wick apply'\n"
#define RULE_HELP                                                                                 \
	"A RULE is HOST[:PORTS], where HOST is a name, *.DOMAIN, an address, a CIDR range, '*'\n" \
	"for the public internet, or npm, pypi or apt. After spaces it may have "                 \
	"method=GET,HEAD,\n"                                                                      \
	"path=/a/*, rate=60/m, count=N, at=RANGE and inspect.\n"
#define CAP_HELP                                                                     \
	"  --max-connections N    that are open at once, up to 512 (default 256)\n"  \
	"  --net-rate BYTES       in a second, with K, M or G (default: no limit)\n" \
	"  --max-traffic BYTES    in all (default: no limit)\n"
#define NETWORK_HELP                                                                               \
	"  --allow RULE           let it reach these hosts; see 'wick allow --help'; repeatable\n" \
	"  --secret NAME@HOST     put the host's $NAME into requests to HOST, in place of the\n"   \
	"                         placeholder that the sandbox gets; repeatable\n"                 \
	"  -p, --publish [[ADDRESS:]HOST_PORT:]GUEST_PORT\n"                                       \
	"                         make its port reachable, on 127.0.0.1 by default; "              \
	"repeatable\n" CAP_HELP
#define SANDBOX_HELP                                                                            \
	"  --image NAME           start from this image, and pull it if the store lacks it\n"   \
	"  --template NAME        start from this template (default: the built-in BusyBox)\n"   \
	"  --cpus N               vCPUs, 1 to 32 (default 1)\n"                                 \
	"  --memory MIB           RAM, from 64 (default 256)\n"                                 \
	"  --disk MIB             the whole disk, with the image (default 10240)\n"             \
	"  --io-rate MIB, --iops N\n"                                                           \
	"                         the disk's speed in a second (default: no limit)\n"           \
	"  --max-processes N      of a command, with threads (default 2 for each MiB of RAM)\n" \
	"  --audit-bytes N        keep this much of each stream in the audit trail\n"           \
	"  --timings              print how long each step took, on standard error\n" NETWORK_HELP
#define SETTING_HELP                                                                   \
	"  -e, --env NAME[=VALUE] set a variable, or pass on the host's; repeatable\n" \
	"  -u, --user USER[:GROUP]\n"                                                  \
	"  -w, --workdir FOLDER\n"                                                     \
	"  --label KEY=VALUE      for the audit trail; repeatable\n"
#define COMMAND_HELP                                                                            \
	SETTING_HELP                                                                            \
	"  -t, --tty              give the command a terminal\n"                                \
	"  -i, --interactive      accepted; standard input is always passed on\n"               \
	"  --timeout S            end the command after this many seconds (default 0: never)\n" \
	"  --max-output BYTES     end it when it prints more (default 0: never)\n"              \
	"  --result FILE          write why it ended, its time and its peak memory, as JSON\n"  \
	"\n"                                                                                    \
	"The exit status is the command's; 124 on time-out; 125 when Wick failed;\n"            \
	"126 if the command cannot be run; 127 if it was not found; 128+N after signal N.\n"

struct options {
	const char *text[OPTION_COUNT]; /* the last value; "" for a switch; NULL if it is absent */
	struct vm_size size;		/* zero where it is absent */
	struct sandbox_limits limits;
	struct network_spec network;
	uint32_t max_size_mib;
	uint64_t output_max;
	double timeout_s;
	char **lists[OPTION_COUNT]; /* every value of one that repeats, and then NULL */
	uint32_t numbers[OPTION_COUNT];
	char **operands;
	size_t operand_count;
};

struct subcommand {
	const char *name; /* one or two words */
	const char *summary, *help;
	option_set options;
	size_t operands_min, operands_max;
	bool takes_command; /* so its options end at the first operand */
	bool needs_kvm;
	const char *program; /* which has the subcommand, if this one does not */
	/* Returns the exit status, or -1. */
	int (*run)(const struct options *options, struct err *e);
};

/* @argv begins with the subcommand's last word. The result lasts as long as the process. */
must_check int options_parse(struct options *options, const struct subcommand *subcommand, int argc,
			     char **argv, struct err *e);

uint32_t options_number(const struct options *options, enum option_id id, uint32_t otherwise);
/* Its arguments are the operands from @first on. */
struct command_spec options_command(const struct options *options, size_t first);
/* Without its defaults for commands. */
struct sandbox_spec options_sandbox(const struct options *options);
