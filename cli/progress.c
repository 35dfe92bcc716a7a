#include "cli/progress.h"

#include <unistd.h>

#include "cli/print.h"

static void on_building(void *context, const char *title)
{
	if (isatty(STDERR_FILENO))
		say("booting %s and saving it, once", title);
}

static void on_waiting(void *context)
{
	if (isatty(STDERR_FILENO))
		say("waiting for other runs to end; see WICK_MAX_CPUS and WICK_MAX_MEMORY");
}

void reporter_step_done(void *context, const char *step)
{
	struct reporter *reporter = context;
	const uint64_t now = monotonic_ns();

	if (reporter->shows_timings)
		say("%-8s %9.1f ms", step, (double)(now - reporter->step_began) / NS_PER_MS);
	reporter->step_began = now;
}

void reporter_init(struct reporter *reporter, bool shows_timings)
{
	reporter->progress = (struct progress){ .building = on_building,
						.waiting = on_waiting,
						.step_done = reporter_step_done,
						.context = reporter,
						.output_fd = STDERR_FILENO };
	reporter->shows_timings = shows_timings;
	reporter->step_began = monotonic_ns();
}
