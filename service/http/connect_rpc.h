/* The Connect protocol, with JSON. */
#pragma once

#include "service/http/request.h"

/* Returns 1 with the next message of the body, and removes it; or 0 if it has not all come. */
must_check int rpc_take_envelope(struct request *req, json_t **message, struct err *e);

/* Begins a stream. @produce's end or failure becomes its last envelope. */
int rpc_reply_stream(struct request *req, request_fn *produce);
/* Takes @message. */
void rpc_send(struct request *req, json_t *message);
void rpc_reply_failure(struct request *req, const struct err *e);
/* @e is NULL for success. */
void rpc_end_stream(struct request *req, const struct err *e);

/* The client's limit for the whole call; or 0. */
uint64_t rpc_timeout_ms(const struct request *req);
/* When a stream that stays silent from now on must say that it is alive. */
uint64_t rpc_next_keepalive(const struct request *req);
