#include "sandbox/importer/image_reference.h"

#include <regex.h>
#include <string.h>

#include "sandbox/importer/digest.h"

#define REFERENCE_MAX 512

#define REGISTRY "^([A-Za-z0-9][A-Za-z0-9.-]*|\\[[0-9A-Fa-f:]+\\])(:[0-9]{1,5})?$"
#define COMPONENT "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
#define REPOSITORY "^" COMPONENT "(/" COMPONENT ")*$"
#define TAG "^[A-Za-z0-9_][A-Za-z0-9_.-]*$"

static bool matches(const char *pattern, const char *text)
{
	regex_t compiled;

	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return false;

	const bool result = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return result;
}

/* Terminates a string at @separator, which may be NULL, and returns what followed. */
static char *cut(char *separator)
{
	if (!separator)
		return NULL;
	*separator = '\0';
	return separator + 1;
}

static bool begins_with_registry(const char *text)
{
	const size_t len = strcspn(text, "/");

	return text[len] &&
	       (strcspn(text, ".:") < len || strncmp(text, "localhost/", len + 1) == 0);
}

int reference_parse(struct reference *reference, const char *text, struct err *e)
{
	scoped_heap char *copy = xstrdup(text);
	const char *digest = cut(strchr(copy, '@')), *registry = DOCKER_HUB;
	char *repository = copy;

	*reference = (struct reference){ .is_digest = digest != NULL };
	if (begins_with_registry(copy)) {
		repository = cut(strchr(copy, '/'));
		registry = strcmp(copy, "index." DOCKER_HUB) == 0 ? DOCKER_HUB : copy;
	}

	const char *tag = cut(strchr(repository, ':')) ?: "latest";
	if (strlen(text) > REFERENCE_MAX || !matches(REGISTRY, registry) ||
	    !matches(REPOSITORY, repository) || !matches(TAG, tag))
		return fail(e, "that is not a reference; write [REGISTRY/]NAME[:TAG][@DIGEST], "
			       "with the name in lower case");
	if (digest && digest_check_form(digest, e) < 0)
		return -1;

	const bool is_official = strcmp(registry, DOCKER_HUB) == 0 && !strchr(repository, '/');
	reference->registry = xstrdup(registry);
	reference->repository = xasprintf("%s%s", is_official ? "library/" : "", repository);
	reference->version = xstrdup(digest ?: tag);
	return 0;
}

void reference_free(struct reference *reference)
{
	free(reference->registry);
	free(reference->repository);
	free(reference->version);
}
