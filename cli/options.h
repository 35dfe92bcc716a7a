/* The options of all subcommands. Each says which it takes. */
#pragma once

#include "base/buffer.h"
#include "sandbox/sandbox.h"

enum option_id {
	OPTION_ALL,
	OPTION_CPUS,
	OPTION_DISK,
	OPTION_ENTRYPOINT,
	OPTION_ENV,
	OPTION_HELP,
	OPTION_IMAGE,
	OPTION_INTERACTIVE,
	OPTION_JSON,
	OPTION_MAX_SIZE,
	OPTION_MEMORY,
	OPTION_READY,
	OPTION_SETUP,
	OPTION_START,
	OPTION_TEMPLATE,
	OPTION_TIMEOUT,
	OPTION_TIMINGS,
	OPTION_TTY,
	OPTION_USER,
	OPTION_WORKDIR,
	OPTION_COUNT,
};

#define SIZE_OPTIONS (BIT(OPTION_CPUS) | BIT(OPTION_MEMORY) | BIT(OPTION_DISK))
#define SETTING_OPTIONS (BIT(OPTION_ENV) | BIT(OPTION_USER) | BIT(OPTION_WORKDIR))

struct options {
	const char *text[OPTION_COUNT]; /* the last value; "" for a switch; NULL if it is absent */
	struct sandbox_size size;	/* zero where it is absent */
	uint32_t max_size_mib;
	double timeout_s;
	char **variables, **setup; /* these end with NULL */
	char **operands;
	size_t operand_count;
};

struct subcommand {
	const char *name; /* one or two words */
	const char *summary, *help;
	uint64_t options;
	size_t operands_min, operands_max;
	bool takes_command; /* so its options end at the first operand */
	bool needs_kvm;
	/* Returns the exit status, or -1. */
	int (*run)(const struct options *options, struct err *e);
};

/* @argv begins with the subcommand's last word. The result lasts as long as the process. */
must_check int options_parse(struct options *options, const struct subcommand *subcommand, int argc,
			     char **argv, struct err *e);
