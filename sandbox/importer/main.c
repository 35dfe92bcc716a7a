/*
 * wick-import turns a container image into a disk. It is a program of its own so that wick need
 * not load TLS and archive libraries, and survives an archive that crashes them.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/file.h"
#include "proto/importer.h"
#include "sandbox/importer/acl.h"
#include "sandbox/importer/progress.h"

#define DESCRIPTION_MAX MiB

static int read_source(struct import *import, const char *source, struct err *e)
{
	static const struct {
		const char *prefix;
		int (*import)(struct import *import, const char *rest, struct err *e);
	} kinds[] = {
		{ "oci:", import_oci_layout },
		{ "docker-archive:", import_docker_archive },
		{ "docker://", import_registry },
	};
	struct stat st;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strncmp(source, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
			return kinds[i].import(import, source + strlen(kinds[i].prefix), e);
	}
	if (stat(source, &st) == 0 && S_ISDIR(st.st_mode))
		return import_dir(import, source, e);
	if (import_tarball(import, source, e) == 0)
		return 0;
	if (e->errnum == ENOENT)
		err_advise(e, "check the path, or put docker:// before a reference");
	return -1;
}

/* A saved image or a layout that is imported as a root would hold nothing to run. */
static int refuse_wrapped_image(struct import *import, struct err *e)
{
	struct tree *tree = &import->tree;

	if (import->digest[0] || tree_find(tree, "bin", e) || tree_find(tree, "usr", e))
		return 0;
	if (tree_find(tree, "manifest.json", e))
		return fail(e, "it is a saved image, not a root; put docker-archive: before it");
	if (tree_find(tree, "oci-layout", e))
		return fail(e, "it is an OCI layout, not a root; put oci: before its folder");
	return list_linked(&tree->root->entries) ? 0 : fail(e, "it holds no files");
}

/* A root tarball or a directory does not state its architecture, but its shell does. */
static int refuse_foreign_shell(struct import *import, struct err *e)
{
	const struct node *shell = tree_follow(&import->tree, "/bin/sh");
	Elf64_Ehdr elf;

	if (!shell || !S_ISREG(shell->mode) || shell->size < sizeof(elf) ||
	    pread_all(import->spool, &elf, sizeof(elf), (off_t)shell->spool_offset) < 0 ||
	    memcmp(elf.e_ident, ELFMAG, SELFMAG) != 0 || elf.e_machine == OWN_MACHINE)
		return 0;
	return fail(e, "its /bin/sh is for %s, and this host is %s; use an image built for that",
		    machine_name(elf.e_machine), machine_name(OWN_MACHINE));
}

static bool is_plain_text(json_t *value)
{
	return json_is_string(value) &&
	       strlen(json_string_value(value)) == json_string_length(value);
}

/* A list of one empty string is how a Dockerfile drops what it inherited. */
static bool is_unset(json_t *value)
{
	if (json_array_size(value) == 1 && json_is_string(json_array_get(value, 0)))
		value = json_array_get(value, 0);
	return !value || json_is_null(value) ||
	       (json_is_string(value) && !json_string_length(value));
}

static int copy_setting(json_t *to, const char *to_key, json_t *settings, const char *key,
			bool is_list, struct err *e)
{
	json_t *value = json_object_get(settings, key), *item;
	bool is_valid = is_list ? json_is_array(value) : is_plain_text(value);
	size_t i;

	if (is_unset(value))
		return 0;
	json_array_foreach(value, i, item)
		is_valid &= is_plain_text(item);
	if (!is_valid)
		return fail(e, "its setting %s is not %s; rebuild the image", key,
			    is_list ? "a list of strings" : "a string");
	return json_object_set(to, to_key, value);
}

static int write_description(const struct import *import, struct err *e)
{
	json_auto_t *json = json_pack("{si sI ss?}", "version", IMAGE_VERSION, "imported",
				      (json_int_t)(realtime_ns() / NS_PER_S), "digest",
				      import->digest[0] ? import->digest : NULL);

	if (copy_setting(json, "env", import->settings, "Env", true, e) < 0 ||
	    copy_setting(json, "user", import->settings, "User", false, e) < 0 ||
	    copy_setting(json, "workdir", import->settings, "WorkingDir", false, e) < 0 ||
	    copy_setting(json, "entrypoint", import->settings, "Entrypoint", true, e) < 0 ||
	    copy_setting(json, "command", import->settings, "Cmd", true, e) < 0)
		return -1;

	scoped_heap char *text = json_dumps(json, JSON_COMPACT);
	if (!text || strlen(text) > DESCRIPTION_MAX)
		return fail(e, "its settings pass the limit of %" PRIu64 " MiB",
			    DESCRIPTION_MAX / MiB);
	if (file_create(import->dir, IMAGE_DESCRIPTION, text, strlen(text)) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

int main(int argc, char **argv)
{
	static struct import import = { .dir = IMPORTER_DIR_FD };
	struct err e;

	if (argc != 3 || !parse_u64(argv[2], strlen(argv[2]), INT64_MAX, &import.size_max)) {
		(void)fputs("wick-import: this is a part of wick; run 'wick image import'\n",
			    stderr);
		return 2;
	}
	prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
	prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
	(void)signal(SIGXFSZ, SIG_IGN);
	tree_init(&import.tree);
	import.spool = import_scratch_file(&import, &e);

	const bool has_failed = import.spool < 0 || read_source(&import, argv[1], &e) < 0 ||
				refuse_wrapped_image(&import, &e) < 0 ||
				refuse_foreign_shell(&import, &e) < 0 ||
				acl_resolve_names(&import, &e) < 0 ||
				write_description(&import, &e) < 0 || ext4_write(&import, &e) < 0;
	progress_clear();
	if (has_failed)
		(void)!write_all(IMPORTER_ERROR_FD, e.text, strlen(e.text));
	return has_failed;
}
