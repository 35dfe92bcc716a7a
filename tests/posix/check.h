/* What the checks are written with. Each runs as root, in a process and an empty folder of its own.
 */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"

#define CHECK(name)                                               \
	static void name(void);                                   \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_check(#name, name);                           \
	}                                                         \
	static void name(void)

/* Each of these ends the check if it does not hold. OK() gives the call's result. */
#define OK(call) expect_success((call), #call, __FILE__, __LINE__)
#define FAILS(errnum, call) expect_error((call), (errnum), #call, __FILE__, __LINE__)
#define EQUAL(actual, wanted) expect_equal((actual), (wanted), #actual, __FILE__, __LINE__)
#define TRUE(condition) EQUAL(!!(condition), true)

/* main.c */
void add_check(const char *name, void (*run)(void));
long expect_success(long result, const char *text, const char *file, int line);
void expect_error(long result, int errnum, const char *text, const char *file, int line);
void expect_equal(long actual, long wanted, const char *text, const char *file, int line);

/* support.c */

/* Each has the group of the same number. MEMBER is in OWNER's group too. */
enum user { ROOT = 0, OWNER = 1000, MEMBER = 2000, STRANGER = 3000 };

#define LONG_AGO 1000000000

void become(enum user user);
/* Gives a file to OWNER, and then sets its mode. */
void give(const char *path, mode_t mode);
void put(const char *path, const char *text);
/* Returns a descriptor for reading and writing, at the file's start. */
int open_new(const char *path, const char *text);
/* These two look at what the guest has cached, and then at what the file system has. */
bool holds(const char *path, const char *text);
struct stat status(const char *path);
struct stat status_of_fd(int fd);
mode_t permissions(const char *path);
bool exists(const char *path);
/* @unit over and over, cut to @len bytes. */
char *repeated(const char *unit, size_t len);

/* The child exits with 0 if @run returns. */
pid_t start_child(void (*run)(void));
void await_child(pid_t pid);
void in_child(void (*run)(void));
int fatal_signal_of(void (*run)(void));
