/* What the routes for files share. */
#pragma once

#include "service/http/request.h"

/* Starts a builtin as the call's user. An empty @path stands for the working folder. */
must_check int guest_start_on_file(struct request *req, const char *builtin, const char *path,
				   const char *second, const char *third, bool is_audited,
				   struct err *e);
/* Ends the builtin's input, and returns the one entry that it writes. */
json_t *guest_read_entry(struct request *req, struct err *e);

/* An EntryInfo of a struct agent_entry's record, or NULL. Gives the event's kind and name too. */
json_t *guest_parse_entry(struct message *record, enum agent_event *event, json_t **name);
