/*
 * All that starts a process goes through libwick, since a program with threads cannot safely fork.
 * Close a sandbox whatever the result.
 */
#pragma once

#include "sandbox/image/template.h"
#include "service/core/service.h"

must_check int engine_open(struct err *e);
/* Hangs up if libwick's helper has died. */
int engine_fd(void);

/* From @template or @image, with a new id and the operator's limits and network. */
must_check int engine_create(struct service *service, struct sandbox *made, const char *template,
			     const char *image, struct vm_size size, struct err *e);
/* The copy has the operator's limits too, whatever its source had. @has_booted may be NULL. */
must_check int engine_fork(struct service *service, struct sandbox *made,
			   const struct record *source, bool *has_booted, struct err *e);
must_check int engine_snapshot(struct service *service, struct sandbox *made,
			       const struct record *source, struct err *e);
must_check int engine_resume(const struct record *record, bool *has_booted, struct err *e);
must_check int engine_build(const struct template_spec *spec, struct err *e);

/* Its processes and files are gone on return, unless it is kept. */
void engine_discard(struct sandbox *sandbox);
#define scoped_temporary_sandbox scoped(engine_discard) struct sandbox
