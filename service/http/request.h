/* One HTTP request and its reply. Each connection has a thread, so a handler may block. */
#pragma once

#include <microhttpd.h>

#include "service/http/connections.h"
#include "service/http/status.h"
#include "service/tenants/accounts.h"

#define JSON_BODY_MAX (8 * MiB)
#define UPLOAD_MAX (64 * GiB)
/* A client reads no reply before it has sent its body, so this much of a refused body is read. */
#define DISCARDED_MAX (64 * MiB)
#define UNKNOWN_LENGTH UINT64_MAX

struct request;
typedef int request_fn(struct request *req, struct err *e);
typedef int receive_fn(struct request *req, const void *bytes, size_t len, struct err *e);

/* The form of a route's errors: JSON, plain text, or the Connect protocol's. */
enum dialect { DIALECT_API, DIALECT_TEXT, DIALECT_RPC, DIALECT_RPC_STREAM };

struct route {
	const char *method;
	const char *path;   /* in which '*' stands for one parameter */
	request_fn *handle; /* once the whole body has arrived */
	enum dialect dialect;
	bool is_public;	     /* needs no key or token, or checks its own */
	bool is_quiet;	     /* is logged only if it fails */
	bool is_creation;    /* creates sandboxes, and changes nothing else of the tenant's */
	request_fn *begin;   /* once the head has arrived; or NULL */
	receive_fn *receive; /* for a body that is not JSON */
};

#define ROUTES(...) ((const struct route[]){ __VA_ARGS__, { 0 } })

struct request {
	struct http_server *server;
	_Atomic unsigned references;
	struct MHD_Connection *connection;
	struct connection *client;
	struct pollfd hangup; /* has an event once the client has gone */
	const char *method;
	char *target; /* as it was sent */
	char *params[2];
	const struct route *route;
	uint64_t began, received;
	struct buffer body;
	json_t *json; /* the body; an empty object for none */

	char *tenant;
	char credential[ID_SIZE];    /* a key's tag, or for a shared token the sandbox's id */
	bool is_signed;		     /* so only its query counts */
	bool is_authorized_upstream; /* by the node that a gateway has passed it to */
	struct budget budget;

	/* These belong to the handlers, and are opaque here. */
	struct service *service;
	struct instance *instance;
	struct guest_ref *guest;
	uint16_t port; /* of the guest, or 0 for the control plane */
	void *state;   /* is freed after free_state() */
	void (*free_state)(void *state);

	int status;
	struct buffer headers, reply;
	size_t reply_sent;
	uint64_t length;
	request_fn *produce; /* appends more to the reply and returns 1, or returns 0 at its end */
	MHD_UpgradeHandler upgrade; /* takes over the client's socket after a 101 */
	bool has_failed;
	struct err failure;
};

void request_unref(struct request *req);
/* Sets the request's route and parameters, unless it has them. Returns whether it now does. */
bool request_match(struct request *req, const struct route *routes);

/* Counts the request among @account's open requests, which protects its connection. */
must_check int request_charge(struct request *req, const char *account, struct err *e);
void request_uncharge(struct request *req);
/* These parse JSON within the request's budget. An empty body is an empty object. */
json_t *request_parse_json(struct request *req, const uint8_t *text, size_t len, struct err *e);
json_t *request_parse_body(struct request *req, struct err *e);

/* These return NULL for a name that is absent. */
const char *request_header(const struct request *req, const char *name);
const char *request_query(const struct request *req, const char *name);
/* Leaves @number alone if the name is absent. */
must_check int request_query_number(const struct request *req, const char *name, uint64_t max,
				    uint64_t *number, struct err *e);
/* Such as "http://host:port", as the client sees the server. */
char *request_origin(const struct request *req);

void reply_header(struct request *req, const char *name, const char *format, ...) printf_like(3, 4);
/* Takes @json, which may be NULL for no body. Returns 0. */
int reply_json(struct request *req, int status, json_t *json);
/* The same for the result of a step that can fail: returns -1 if @json is NULL. */
must_check int reply_result(struct request *req, int status, json_t *json);
int reply_stream(struct request *req, int status, const char *type, request_fn *produce);
/* Replaces the reply so far. */
void reply_failure(struct request *req, const struct err *e);
void json_append(struct buffer *to, json_t *json);
