/* What the proof takes on trust about the compiler and the C library. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <unistd.h>

/*@ assigns \nothing;
    ensures \result == 4096; */
int getpagesize(void);

/* Frama-C 25 knows none of these. Memory ordering is no part of the proof. */
#define _Alignof __alignof__
#define __atomic_load_n(at, order) (*(at))
#define __atomic_store_n(at, value, order) (*(at) = (value))
#define __atomic_thread_fence(order) ((void)0)
