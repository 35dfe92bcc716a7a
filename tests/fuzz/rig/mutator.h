/* A mutator for inputs that have parts. It edits JSON as a tree, which keeps it well-formed. */
#pragma once

#include "base/util.h"

/* A program that wants it defines this, libFuzzer's hook, as a call to mutate_part(). */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice);
size_t mutate_part(uint8_t *bytes, size_t len, size_t len_max, unsigned dice);
