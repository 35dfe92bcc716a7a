/* Runs commands and the agent's builtins in a request's guest. */
#pragma once

#include "service/e2b/router.h"
#include "service/http/connect_rpc.h"

/* Returns the user in the query's "username" or in Basic credentials; or NULL. */
char *guest_user(const struct request *req);
/* Limits the commands from now on to the time-out of the client's RPC. */
void guest_set_deadline(struct request *req);
/* Ends the request's earlier command, and starts another with the tenant's label. */
must_check int guest_start(struct request *req, struct command_spec command, struct err *e);
/* Starts a builtin as the request's user. An empty @path stands for the working folder. */
must_check int guest_start_on_file(struct request *req, const char *builtin, const char *path,
				   const char *second, const char *third, bool is_audited,
				   struct err *e);
must_check int guest_send(struct request *req, const void *bytes, size_t len, struct err *e);
/* Ends the command's input, and waits for its end. It may write nothing. */
must_check int guest_finish(struct request *req, struct err *e);
/* The same for a builtin that writes one file's entry, which this returns. */
json_t *guest_read_entry(struct request *req, struct err *e);
/* Gives a command's failure the code that E2B's clients expect. Keeps the guest's errno. */
int guest_fail(const struct request *req, struct err *e);

/* These turn a struct agent_entry into an EntryInfo, and into a FilesystemEvent. */
json_t *guest_parse_entry(struct message *record, struct err *e);
json_t *guest_parse_event(struct message *record, struct err *e);
