/* Writes the metrics to a file or FIFO, as one JSON object a line. */
#pragma once

#include "vmm/vmm.h"

struct metrics_config {
	char *metrics_path;
	bool emit_id;
	json_t *properties;
};

extern const struct schema metrics_schema;

/* Succeeds only once. */
must_check int metrics_sink_open(const struct metrics_config *config, const char *instance_id,
				 struct vmm *vmm, const struct passed_fds *passed, struct err *e);

/* Call once the microVM has its devices. Writes a line now, and one each minute that it runs. */
void metrics_sink_start(void);

void metrics_sink_flush(void);
/* For a process that is ending. Any thread may call it, and a signal handler too. */
void metrics_sink_flush_last(void);
