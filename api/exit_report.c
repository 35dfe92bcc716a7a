#include "api/exit_report.h"

#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"

/* Escaping can treble the console's text, and the whole must be one write to a pipe. */
#define REPORT_MAX (3 * SERIAL_TAIL_SIZE + 256)

static int report_fd = -1;

int exit_report_open(const char *path, struct err *e)
{
	report_fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
			 0600);
	return report_fd < 0 ? fail_errno(e, "create %s", path) : 0;
}

static char *put_string(char *at, char *text, size_t len)
{
	text_sanitize(text, len);
	*at++ = '"';
	for (size_t i = 0; i < len; i++) {
		if (text[i] == '"' || text[i] == '\\')
			*at++ = '\\';
		*at++ = text[i];
	}
	*at++ = '"';
	return at;
}

static char *put_lines(char *at, char *text, size_t len)
{
	const char *first = at;

	for (size_t start = 0, end = 0; start < len; start = ++end) {
		while (end < len && text[end] != '\n' && text[end] != '\r')
			end++;
		if (end == start)
			continue;
		if (at != first)
			*at++ = ',';
		at = put_string(at, text + start, end - start);
	}
	return at;
}

void exit_report_write(const char *reason, int exit_code, const struct vmm *vmm)
{
	const struct serial *serial = vmm_has_started(vmm) ? &vmm->machine->serial : NULL;
	const struct log_settings *log = log_settings();
	char report[REPORT_MAX], tail[SERIAL_TAIL_SIZE];
	char *at = stpcpy(stpcpy(report, "{\"reason\":\""), reason);

	at = text_put_number(stpcpy(at, "\",\"exit_code\":"), exit_code);
	at = put_lines(stpcpy(at, ",\"console\":["), tail, serial ? serial_tail(serial, tail) : 0);
	at = stpcpy(at, "]}\n");

	/* Where the log and the console are one, the lines stand just above. */
	const bool log_lacks_console = serial && serial->output_fd != log->fd &&
				       log->level >= LOG_INFO;

	/* A full pipe drops the report. */
	if (report_fd >= 0)
		(void)!write(report_fd, report, at - report);
	if (log_lacks_console)
		(void)!write(log->fd, report, at - report);
}
