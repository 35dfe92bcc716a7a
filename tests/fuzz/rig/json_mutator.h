/* A mutator for inputs whose parts end in JSON. Edits to bytes seldom leave that well-formed. */
#pragma once

#include "base/util.h"

/* A program that wants it defines this, libFuzzer's hook, as a call to mutate_json_part(). */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice);
size_t mutate_json_part(uint8_t *bytes, size_t len, size_t len_max, unsigned dice);
