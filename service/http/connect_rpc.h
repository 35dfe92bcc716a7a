/* The Connect RPC protocol, with JSON messages. */
#pragma once

#include "service/http/request.h"

/* Takes the body's next message and returns 1, or returns 0 if it is still incomplete. */
must_check int rpc_take_envelope(struct request *req, json_t **message, struct err *e);

/* Begins a stream. @produce's end or failure becomes its last envelope. */
int rpc_reply_stream(struct request *req, request_fn *produce);
/* Takes @message. */
void rpc_send(struct request *req, json_t *message);
void rpc_reply_failure(struct request *req, const struct err *e);
/* @e is NULL for success. */
void rpc_end_stream(struct request *req, const struct err *e);

/* Returns the client's limit for the whole call; or 0. */
uint64_t rpc_timeout_ms(const struct request *req);
/* The time at which a stream that stays silent from now on must send a keepalive. */
uint64_t rpc_next_keepalive(const struct request *req);
