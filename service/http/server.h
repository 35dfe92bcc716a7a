/* An HTTP server on libmicrohttpd, with a thread for each connection. */
#pragma once

#include <semaphore.h>

#include "service/http/request.h"

struct http_server {
	/* The operator's settings. The list ends with NULL. */
	const char *listen, *domain, *certificate, *private_key;
	char *const *allowed_hosts;
	uint32_t drain_s;

	/* What is served: a lone service, a fleet's node, or a gateway. */
	struct service *service; /* is only passed on */
	struct accounts *accounts;
	request_fn *admit;  /* once the head has arrived; sets the route */
	request_fn *handle; /* once the body has arrived */
	bool (*is_revoked)(struct service *service, const char *credential);
	/* These may be NULL. */
	void (*add_to_failure)(struct request *req);
	void (*add_to_log)(const struct request *req, json_t *entry);
	void (*release)(struct request *req);
	const char *identity; /* a node's certificate and key; it then serves only the fleet */

	char *address; /* with the port that it has got */
	int listener;
	bool is_on_loopback;
	struct x509_st *parsed_certificate;
	struct MHD_Daemon *daemon;
	sem_t free_slots; /* a connection holds a slot from accept() until its thread has ended */
	_Atomic size_t open_requests;
	_Atomic bool is_draining;
};

must_check int http_listen(struct http_server *server, struct err *e);
must_check int http_start(struct http_server *server, struct err *e);

/* In allowed_hosts.c. Without --allow-host, a server that is not on loopback allows any Host. */
must_check int allowed_hosts_open(struct http_server *server, const struct sockaddr *listening,
				  struct err *e);
void allowed_hosts_add_certificate(struct http_server *server, const char *pem);
must_check int allowed_hosts_check(const struct http_server *server, const char *host,
				   struct err *e);

/* Resolves ADDRESS:PORT. Returns NULL if that fails. */
struct addrinfo *address_resolve(const char *address);
void addresses_drop(struct addrinfo **addresses);
#define scoped_addresses scoped(addresses_drop) struct addrinfo
