/* What every fuzzer provides, and what it may count on. */
#pragma once

#include <string.h>

#include "base/buffer.h"
#include "base/err.h"
#include "base/fd.h"
#include "tests/fuzz/rig/input.h"

/* Each program defines these two. The first must leave no memory or descriptor behind. */
void fuzz_one(struct input *in);
void write_seeds(void);

void seed(const void *bytes, size_t len);
#define SEED(...) seed((const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

/* For any call that wants a struct err. */
extern struct err last_error;

_Noreturn void report_finding(const char *file, int line, const char *claim);
#define require(claim) ((claim) ? (void)0 : report_finding(__FILE__, __LINE__, #claim))
#define require_ok(call) require((call) >= 0)

/* For a call that may fail, but not without saying why. */
#define accepted(call) (forget_last_error(), is_explained_success(call))
void forget_last_error(void);
bool is_explained_success(int result);

/* The process's own folder, and the only place where a socket may be named. */
const char *scratch_dir(void);

/* A file with no name. */
int file_holding(const void *bytes, size_t len);
uint64_t file_size(int fd);
