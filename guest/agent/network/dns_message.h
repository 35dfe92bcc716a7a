/* Parses DNS queries and writes their answers: one question, and at most one address. */
#pragma once

#include <netinet/in.h>

#include "base/util.h"

#define DNS_NAME_MAX 253
#define DNS_HEADER_SIZE 12
#define DNS_MESSAGE_MAX 512

enum dns_outcome { DNS_FOUND = 0, DNS_FAILED = 2, DNS_NO_SUCH_NAME = 3 };

struct dns_query {
	uint8_t message[DNS_MESSAGE_MAX];
	size_t len;
	char name[DNS_NAME_MAX + 1]; /* lower case; empty unless a valid host name */
	bool wants_ipv4;
};

/* Returns false unless the message is a valid query. */
must_check bool dns_parse(struct dns_query *query);
/* Turns the message into its answer. @address may be NULL. */
void dns_answer(struct dns_query *query, enum dns_outcome outcome, const struct in_addr *address);
