/* Why a connection or a request was stopped: the policy denied it, or it failed. */
#pragma once

#include "base/err.h"

struct refusal {
	enum { NOT_REFUSED, DENIED, FAILED } outcome;
	const char *reason; /* one word, for the audit trail */
	struct err e;
};

/* These fill in @refusal, and return -1. */
#define refuse(refusal, how, word, ...) \
	((refusal)->outcome = (how), (refusal)->reason = (word), fail(&(refusal)->e, __VA_ARGS__))
#define deny(refusal, word, ...) refuse(refusal, DENIED, word, __VA_ARGS__)
#define fail_with(refusal, word, ...) refuse(refusal, FAILED, word, __VA_ARGS__)
