#include "sandbox/importer/progress.h"

#include <stdio.h>
#include <unistd.h>

#define REDRAW_NS (100 * NS_PER_MS)
#define CLEAR_LINE "\r\033[K"

static struct {
	char *step; /* NULL while nothing is shown */
	uint64_t done, total, drawn_at;
} line;

static void draw(void)
{
	line.drawn_at = monotonic_ns();
	if (line.total)
		(void)fprintf(stderr, CLEAR_LINE "%s: %.1f of %.1f MiB", line.step,
			      (double)line.done / MiB, (double)line.total / MiB);
	else
		(void)fprintf(stderr, CLEAR_LINE "%s: %.1f MiB", line.step,
			      (double)line.done / MiB);
}

void progress_begin(uint64_t total, const char *format, ...)
{
	va_list args;

	if (!isatty(STDERR_FILENO))
		return;
	free(line.step);
	va_start(args, format);
	line.step = xvasprintf(format, args);
	va_end(args);
	line.done = 0;
	line.total = total;
	draw();
}

void progress_advance(uint64_t bytes)
{
	line.done += bytes;
	if (line.step && monotonic_ns() - line.drawn_at >= REDRAW_NS)
		draw();
}

void progress_clear(void)
{
	if (line.step)
		(void)fputs(CLEAR_LINE, stderr);
	free(line.step);
	line.step = NULL;
}
