/* One request and its answer. Each connection has a thread, so a handler may block. */
#pragma once

#include "sandbox/exec/streams.h"
#include "service/core/lifecycle.h"
#include "service/http/connections.h"
#include "service/http/status.h"

#define JSON_BODY_MAX (8 * MiB)
#define UPLOAD_MAX (64 * GiB)
/* A client hears no answer before it has sent all, so this much of a refused body is read. */
#define DISCARDED_MAX (64 * MiB)
#define UNKNOWN_LENGTH UINT64_MAX
#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define FLEET_HEADER "Wick-Fleet-" /* begins the names of those between a gateway and a node */

struct request;
typedef int request_fn(struct request *req, struct err *e);
typedef int receive_fn(struct request *req, const void *bytes, size_t len, struct err *e);

enum dialect { DIALECT_API, DIALECT_TEXT, DIALECT_RPC, DIALECT_RPC_STREAM };

struct route {
	const char *method;
	const char *path;   /* in which '*' stands for one name */
	request_fn *answer; /* once the whole body has come */
	enum dialect dialect;
	bool is_public;	  /* or it checks for itself */
	bool is_routine;  /* so it is logged only if it fails */
	bool is_creation; /* of sandboxes, which changes nothing that the tenant has stored */
	/* For a body that is not JSON. */
	request_fn *begin;
	receive_fn *receive;
};

#define ROUTES(...) ((const struct route[]){ __VA_ARGS__, { 0 } })

struct request {
	struct MHD_Connection *connection;
	struct connection *client;
	const char *method;
	char *target;	 /* as it was sent */
	char *params[2]; /* those that the route's '*' stand for */
	const struct route *route;
	uint16_t port; /* of the sandbox, or 0 for the control plane */
	uint64_t began, received;
	struct buffer body;
	json_t *json; /* the body; an empty object for none */

	bool is_signed;		     /* so only its query counts */
	bool is_authorized_upstream; /* by the node that a gateway has passed it to */
	char *tenant;
	/* What admitted it: a key's tag, or for a shared token the sandbox's id. */
	char credential[ID_SIZE];
	struct budget budget;
	struct instance *instance;
	struct stay stay;
	struct talk talk; /* which ends when the client hangs up */
	void *state;	  /* the handler's own; freed after free_state() */
	void (*free_state)(void *state);

	int status;
	struct buffer headers, reply;
	size_t reply_sent;
	/* Appends more to the reply, and returns 1; or 0 at its end. */
	request_fn *produce;
	uint64_t length;
	/* Takes over the client's socket after a 101, with what has been read from it. */
	void (*upgrade)(struct request *req, int socket, const char *early, size_t early_len,
			void *handle);

	bool has_failed;
	struct err failure;
};

void request_unref(struct request *req);

/* Counts it among @account's open requests, and so protects its connection. Fails with 429. */
must_check int request_charge(struct request *req, const char *account, struct err *e);
/* Undoes that before the call's end. */
void request_uncharge(struct request *req);

/* Of a message of the client's. Fails with 400, 413 or 503. */
json_t *request_parse_json(struct request *req, const uint8_t *text, size_t len, struct err *e);

/* These give NULL for one that is absent. */
const char *request_header(const struct request *req, const char *name);
const char *request_query(const struct request *req, const char *name);
/* Leaves @number alone if it is absent. */
must_check int request_query_number(const struct request *req, const char *name, uint64_t max,
				    uint64_t *number, struct err *e);
void request_each_header(const struct request *req,
			 void (*visit)(void *context, const char *name, const char *value),
			 void *context);
/* Such as "http://host:port", as the client sees us. */
char *request_origin(const struct request *req);

void reply_header(struct request *req, const char *name, const char *format, ...) printf_like(3, 4);
/* Takes @json, which may be NULL for no body. Returns 0. */
int reply_json(struct request *req, int status, json_t *json);
int reply_stream(struct request *req, int status, const char *type, request_fn *produce);
/* Replaces the answer so far. */
void reply_failure(struct request *req, const struct err *e);
void json_append(struct buffer *to, json_t *json);

/* Starts a command in the call's sandbox. */
must_check int guest_start(struct request *req, const struct command_spec *command, bool is_audited,
			   struct err *e);
/* The labels of its commands in the audit trail, which last as long as the statement. */
#define AUDIT_LABELS(req) ((char *[]){ (req)->instance->label, NULL })
/* Gives a talk's failure its status, and returns -1. */
int guest_fail(const struct request *req, struct err *e);
/* The name in Basic credentials, or the query's "username"; or NULL. */
char *guest_user(const struct request *req);
