/* The templates that every tenant may use, and the warm sandboxes of those that have a pool. */
#pragma once

#include "service/core/lifecycle.h"

must_check int pools_open(struct err *e);
must_check int pools_start(struct err *e);
/* Ends the warm sandboxes. */
void pools_close(void);
/* Whether each pool has been full once, or has met a fault. */
bool pools_are_ready(void);

bool pools_have_template(const char *template);
/* Builds a built-in one first. If that takes over @timeout_ns, it goes on, and this gives 503. */
must_check int pools_prepare(const char *template, uint64_t timeout_ns, struct vm_size *size,
			     struct err *e);
/* Refuses with 400 if @asked, in which 0 stands for any, is not @size. */
must_check int pools_check_size(struct vm_size asked, struct vm_size size, struct err *e);
/* A warm sandbox, or else a new one. A refusal leaves the pools as they were. */
must_check int pools_take(struct unassigned *unassigned, const char *template, const char *tenant,
			  struct vm_size asked, struct err *e);

/* Asks for an awake share, and if it is granted, ends the warm sandboxes that are in its way. */
must_check int pools_make_room(struct reservation *reservation, const char *tenant,
			       struct vm_size size, struct err *e);

/* An object of templates' names and how many are warm. */
json_t *pools_count(void);
