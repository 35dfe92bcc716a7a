/* Why a connection or a request goes no further. */
#pragma once

#include "base/err.h"

struct refusal {
	enum { NOT_REFUSED, DENIED, FAILED } outcome;
	const char *reason; /* a word, for the audit trail */
	struct err e;
};

#define refuse(refusal, how, word, ...) \
	((refusal)->outcome = (how), (refusal)->reason = (word), fail(&(refusal)->e, __VA_ARGS__))
#define deny(refusal, word, ...) refuse(refusal, DENIED, word, __VA_ARGS__)
#define give_up(refusal, word, ...) refuse(refusal, FAILED, word, __VA_ARGS__)
