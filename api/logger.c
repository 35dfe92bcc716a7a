#include "api/logger.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"

const struct schema logger_schema = {
	.size = sizeof(struct logger_config),
	.fields = FIELDS(FIELD(logger_config, log_path, FIELD_STRING, .nullable = true,
			       .max = FIELD_PATH_MAX),
			 FIELD(logger_config, level, FIELD_STRING, .nullable = true, .max = 16),
			 FIELD(logger_config, show_level, FIELD_MAYBE_BOOL, .nullable = true),
			 FIELD(logger_config, show_log_origin, FIELD_MAYBE_BOOL, .nullable = true),
			 FIELD(logger_config, module, FIELD_STRING, .nullable = true,
			       .max = LOG_MODULE_MAX)),
};

int logger_apply(const struct logger_config *config, const struct passed_fds *passed, struct err *e)
{
	static int own_fd = -1;
	struct log_settings next = *log_settings();

	if (!log_parse_level(config->level ?: "Info", &next.level))
		return fail(e, "level '%s' is unknown; use Off, Error, Warn, Info, Debug or Trace",
			    config->level);
	if (config->log_path) {
		next.fd = file_ref_open_sink(config->log_path, passed, e);
		if (next.fd < 0)
			return -1;
		fd_drop(&own_fd);
		own_fd = next.fd;
	}
	if (config->show_level != MAYBE_ABSENT)
		next.show_level = config->show_level == MAYBE_TRUE;
	if (config->show_log_origin != MAYBE_ABSENT)
		next.show_origin = config->show_log_origin == MAYBE_TRUE;
	if (config->module)
		(void)snprintf(next.module, sizeof(next.module), "%s", config->module);
	*log_settings() = next;
	return 0;
}
