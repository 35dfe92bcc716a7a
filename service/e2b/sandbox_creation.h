#pragma once

#include "service/http/request.h"

#define TIMEOUT_MEMBER { "timeout", MEMBER_NUMBER, SANDBOX_SECONDS_MAX }
#define DEFAULT_TIMEOUT_S 300

/* The members of "network" that can be changed later, and those that can be given only empty. */
#define RULE_MEMBERS                                                               \
	{ "allowOut", MEMBER_STRINGS, 1024 }, { "denyOut", MEMBER_STRINGS, 1024 }, \
		{ "rules", MEMBER_OBJECT }, { "dnsServers", MEMBER_UNSUPPORTED },  \
	{                                                                          \
		"egressProxy", MEMBER_UNSUPPORTED                                  \
	}

json_int_t timeout_of(json_t *request, json_int_t otherwise);

request_fn creation_create, creation_fork;
