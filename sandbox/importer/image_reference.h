/* Parses [REGISTRY/]REPOSITORY[:TAG][@DIGEST] as Docker does. */
#pragma once

#include "base/err.h"

#define DOCKER_HUB "docker.io"

struct reference {
	char *registry, *repository;
	char *version; /* the digest if there is one, or else the tag */
	bool is_digest;
};

/* Every part that passes is safe in a URL. Free the reference whatever the result. */
must_check int reference_parse(struct reference *reference, const char *text, struct err *e);
void reference_free(struct reference *reference);
