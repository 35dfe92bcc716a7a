/* Runs the commands that prepare a template, whoever builds it. */
#pragma once

#include "sandbox/store/record.h"
#include "sandbox/template.h"

struct builder {
	struct sandbox *sandbox;
	struct record record; /* a copy, with JSON of its own, whose settings the steps change */
	json_t *settings;     /* borrowed from that */
	struct build_options options;
	size_t env_size;
};

/* @user NULL is the present one, and @input may be -1. */
must_check int builder_exec(struct builder *builder, char *const *argv, const char *user, int input,
			    struct err *e);
/* Runs the "start" command of the settings, if any, and waits until "ready" succeeds. */
must_check int builder_start_services(struct builder *builder, struct err *e);
/* Waits for the agent, and leaves what most commands need in the page cache. */
must_check int builder_warm_up(const struct record *record, bool is_login, struct err *e);
/* Starts a clone of @saved, and writes the pages that a command's start touches to @dir. */
must_check int builder_record_working_set(const struct record *saved, bool is_login, int dir,
					  struct err *e);
