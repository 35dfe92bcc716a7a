#include "cli/changes.h"

#include <stdio.h>

#include "cli/print.h"

#define CHANGES_SHOWN_MAX 100 /* of each kind */

void changes_tell(const struct changes *changes, json_t *report, const char *dir)
{
	scoped_buffer lines = { 0 };

	changes_describe(changes, "wick: ", CHANGES_SHOWN_MAX, &lines);
	if (lines.len)
		(void)fwrite(lines.bytes, 1, lines.len, stderr);
	if (changes_count_kind(changes, CHANGE_WITHHELD))
		say("'wick diff %s' shows what is withheld, and 'wick apply PATH' takes it", dir);
	if (report)
		changes_report(changes, report);
}
