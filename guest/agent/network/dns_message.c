#include "guest/agent/network/dns_message.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <string.h>

#define IS_ANSWER 0x80
#define OPCODE 0x78
#define RECURSION_IS_DESIRED 0x01
#define RECURSION_IS_AVAILABLE 0x80
#define TTL_S 5

enum { AT_FLAGS = 2, AT_OUTCOME = 3, AT_QUESTIONS = 4, AT_ANSWERS = 6 };

/* Returns where the name ends, or 0. Refuses compression, which a query never needs. */
static size_t parse_name(struct dns_query *query)
{
	const uint8_t *message = query->message;
	size_t at = DNS_HEADER_SIZE, len = 0;
	bool is_host = true;

	while (at < query->len && message[at]) {
		size_t left = message[at++];

		if (left > NS_MAXLABEL || left > query->len - at ||
		    len + !!len + left > DNS_NAME_MAX)
			return 0;
		if (len)
			query->name[len++] = '.';
		for (; left; left--, at++) {
			is_host &= isalnum(message[at]) || message[at] == '-' || message[at] == '_';
			query->name[len++] = (char)tolower(message[at]);
		}
	}
	query->name[is_host ? len : 0] = '\0';
	return at + 1;
}

bool dns_parse(struct dns_query *query)
{
	static const uint8_t ipv4[NS_QFIXEDSZ] = { 0, ns_t_a, 0, ns_c_in };
	const uint8_t *message = query->message;

	if (query->len < DNS_HEADER_SIZE || (message[AT_FLAGS] & (IS_ANSWER | OPCODE)) ||
	    message[AT_QUESTIONS] != 0 || message[AT_QUESTIONS + 1] != 1)
		return false;

	const size_t end = parse_name(query);
	if (!end || end + NS_QFIXEDSZ > query->len)
		return false;
	query->wants_ipv4 = memcmp(message + end, ipv4, sizeof(ipv4)) == 0;
	query->len = end + NS_QFIXEDSZ;
	return true;
}

void dns_answer(struct dns_query *query, enum dns_outcome outcome, const struct in_addr *address)
{
	static const uint8_t record[] = {
		NS_CMPRSFLGS, DNS_HEADER_SIZE, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, TTL_S, 0, NS_INADDRSZ
	};
	uint8_t *message = query->message;

	message[AT_FLAGS] = IS_ANSWER | (message[AT_FLAGS] & RECURSION_IS_DESIRED);
	message[AT_OUTCOME] = RECURSION_IS_AVAILABLE | outcome;
	memset(message + AT_ANSWERS, 0, DNS_HEADER_SIZE - AT_ANSWERS);
	if (!address)
		return;
	message[AT_ANSWERS + 1] = 1;
	memcpy(mempcpy(message + query->len, record, sizeof(record)), address, sizeof(*address));
	query->len += sizeof(record) + sizeof(*address);
}
