/* The logger's settings, as flags, requests and config files give them. */
#pragma once

#include "base/json_fields.h"
#include "base/net/unix_socket.h"

struct logger_config {
	char *log_path;
	char *level;
	enum maybe_bool show_level, show_log_origin;
	char *module;
};

extern const struct schema logger_schema;

/* What is left out stays as it is, but for the level, which returns to Info. */
must_check int logger_apply(const struct logger_config *config, const struct passed_fds *passed,
			    struct err *e);
