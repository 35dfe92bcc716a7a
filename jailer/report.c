#include "jailer/report.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

static void report(const char *severity, struct err *e)
{
	text_sanitize(e->text, strlen(e->text));
	(void)fprintf(stderr, "%s: %s\n", severity, e->text);
}

void report_error(struct err *e)
{
	report("Error", e);
}

void report_warning(struct err *e)
{
	report("Warning", e);
}
