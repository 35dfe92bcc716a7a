/* Tests at start-up that the bucket does what a fleet relies on. */
#pragma once

#include "service/util.h"

#define PROBES "probes/" /* then DAY/ID: an object that lasts only for one test */

/* Writes nothing, and finds most mistakes in the bucket's URL, region and credentials. */
must_check int self_test_listing(struct err *e);
/* A store that ignored conditions would let two nodes wake one sandbox. */
must_check int self_test_conditional_writes(struct err *e);
