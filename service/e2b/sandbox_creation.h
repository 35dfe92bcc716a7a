#pragma once

#include "service/http/request.h"

#define TIMEOUT_FIELD { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX }
#define DEFAULT_TIMEOUT_S 300

/* The members of "network" that can be changed later, and those that can be given only empty. */
#define RULE_FIELDS                                                              \
	{ "allowOut", FIELD_STRINGS, 1024 }, { "denyOut", FIELD_STRINGS, 1024 }, \
		{ "rules", FIELD_OBJECT }, { "dnsServers", FIELD_UNSUPPORTED },  \
	{                                                                        \
		"egressProxy", FIELD_UNSUPPORTED                                 \
	}

json_int_t timeout_of(json_t *request, json_int_t otherwise);

request_fn creation_create, creation_fork;
