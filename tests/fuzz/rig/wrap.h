/* Defines what the product calls instead of @name, which build.mk lists in FUZZ_WRAPPED. */
#pragma once

#define WRAP(type, name, ...)            \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

#define REAL(name) __real_##name
