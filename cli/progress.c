#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/print.h"

static void on_building(void *context, const char *title)
{
	if (isatty(STDERR_FILENO))
		(void)fprintf(stderr, "wick: booting %s and saving it, once\n", title);
}

static void on_waiting(void *context)
{
	if (isatty(STDERR_FILENO))
		say("waiting for other runs to end; see WICK_MAX_CPUS and WICK_MAX_MEMORY");
}

void steps_note(struct steps *steps, const char *step)
{
	const uint64_t now = monotonic_ns();

	if (steps->shows_timings)
		(void)fprintf(stderr, "wick: %-8s %9.1f ms\n", step,
			      (double)(now - steps->began) / NS_PER_MS);
	steps->began = now;
}

static void on_step_done(void *context, const char *step)
{
	steps_note(context, step);
}

void steps_tell_ports(struct sandbox *sandbox)
{
	json_auto_t *network = sandbox_network(sandbox);
	json_t *text;
	size_t i;

	json_array_foreach(json_object_get(network, "publish"), i, text)
		say("published %s", json_string_value(text));
}

void steps_begin(struct steps *steps, bool shows_timings)
{
	*steps = (struct steps){ .progress = { .building = on_building,
					       .step_done = on_step_done,
					       .context = steps,
					       .output_fd = STDERR_FILENO,
					       .waiting = on_waiting },
				 .shows_timings = shows_timings,
				 .began = monotonic_ns() };
}
