/* Output for people and for programs. Nothing here lets a name reach a terminal raw. */
#pragma once

#include <unistd.h>

#include "base/json.h"
#include "sandbox/workspace.h"

/* Takes the JSON. Returns an exit status. */
int print_json(json_t *owned);
void print_line(struct buffer *line);
/* A line on standard error. */
#define say(...) say_to(STDERR_FILENO, __VA_ARGS__)
void say_to(int fd, const char *format, ...) printf_like(2, 3);

/* These print on standard error. The first also adds the changes to @report, unless it is NULL. */
void print_changes(const struct changes *changes, json_t *report, const char *dir);
void print_review_count(const struct sandbox *sandbox, size_t count);
void print_published_ports(struct sandbox *sandbox);

/* Formats a Unix time, in the local zone. */
char *date_at(json_t *object, const char *key);
