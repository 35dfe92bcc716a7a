/*
 * The pages that a clone has touched, recorded once so that later clones map them in bulk and not
 * by one fault each. It is only advice: a wrong one costs time, and changes nothing.
 */
#pragma once

#include "base/buffer.h"
#include "base/net/unix_socket.h"
#include "vmm/machine.h"

/* A zeroed set is empty. */
struct working_set {
	uint64_t ram_size;
	struct buffer written, touched; /* of runs of pages */
};

void working_set_free(struct working_set *set);
#define scoped_working_set scoped(working_set_free) struct working_set

/* Does nothing if @ref is NULL. */
must_check int working_set_read(struct working_set *set, const char *ref,
				const struct passed_fds *passed, struct err *e);
must_check int working_set_check(const struct working_set *set, const struct machine *machine,
				 struct err *e);
/* Needs parked vCPUs that have their CPUID. */
void working_set_prefault(const struct working_set *set, struct machine *machine);

/* Call it once RAM is mapped, and track dirty pages too. */
void working_set_begin_recording(struct machine *machine);
must_check int working_set_write(struct machine *machine, const char *ref,
				 const struct passed_fds *passed, struct err *e);
