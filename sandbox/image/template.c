/* Stores a named template: its description, a link to its image's disk, and a first snapshot. */
#include <string.h>

#include "base/fd.h"
#include "base/file.h"
#include "proto/importer.h"
#include "sandbox/exec/command.h"
#include "sandbox/image/snapshot.h"
#include "sandbox/network/config.h"

/* Turns an image's settings into the template's. */
static int describe(json_t *settings, const struct sandbox_spec *spec, const struct recipe *recipe,
		    struct vm_size size, json_t *network, struct err *e)
{
	json_object_del(settings, "imported");
	json_object_update_new(settings,
			       json_pack("{si sI ss? si}", "version", TEMPLATE_VERSION, "built",
					 (json_int_t)(realtime_ns() / NS_PER_S), "image",
					 spec->image, "timeout_s", recipe->timeout_s));
	settings_store(&(struct sandbox_spec){ .size = size }, SETTINGS_SIZE, settings);
	if (settings_add(settings, &spec->defaults, e) < 0 ||
	    settings_extend(settings, "setup", recipe->setup, e) < 0 ||
	    settings_set(settings, "start", recipe->start, e) < 0)
		return -1;
	json_object_set(settings, "network", network);
	network_add_placeholders(network, settings);
	return settings_set(settings, "ready", recipe->ready, e);
}

static json_t *make_network(const struct sandbox_spec *spec, const struct recipe *recipe,
			    struct err *e)
{
	json_auto_t *network = network_make(&spec->network, e);
	char *const scripts[] = { (char *)recipe->start, (char *)recipe->ready, NULL };

	if (!network || network_guard_secrets(network, spec->defaults.env, e) < 0 ||
	    network_guard_secrets(network, recipe->setup, e) < 0 ||
	    network_guard_secrets(network, scripts, e) < 0)
		return NULL;
	return json_incref(network);
}

/* The link keeps the disk, whatever becomes of the image's name. */
static int write_files(const struct staging *staging, const struct base *image, json_t *settings,
		       struct err *e)
{
	scoped_heap char *text = json_dumps(settings, JSON_COMPACT);

	if (!image->disk_is_built_in &&
	    hard_link(image->dir, IMAGE_DISK, staging->dir, IMAGE_DISK) < 0)
		return fail_errno(e, "link to the disk of %s", image->title);
	if (file_create(staging->dir, TEMPLATE_DESCRIPTION, text, strlen(text)) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

int template_build(const struct sandbox_spec *spec, const struct recipe *recipe,
		   const struct progress *progress, struct err *e)
{
	scoped_heap char *dir_name = base_dir_name(BASE_TEMPLATE, spec->name, e);
	scoped_base image = BASE_INIT;
	scoped_staging staging = STAGING_INIT;

	if (!dir_name)
		return -1;

	json_auto_t *network = make_network(spec, recipe, e);
	if (!network || base_open_or_pull(&image, spec->image, e) < 0)
		return -1;

	const struct vm_size size = snapshot_size(&image, spec->size);
	json_auto_t *settings = json_deep_copy(image.settings) ?: json_object();
	if (describe(settings, spec, recipe, size, network, e) < 0 ||
	    staging_begin(&staging, e) < 0 || write_files(&staging, &image, settings, e) < 0)
		return -1;

	scoped_heap char *title = xasprintf("template '%s'", spec->name);
	const struct base borrowed = { .title = title,
				       .dir = staging.dir,
				       .disk = image.disk,
				       .disk_is_built_in = image.disk_is_built_in,
				       .settings = settings };
	if (snapshot_build(&borrowed, size, progress ?: &(struct progress){ .output_fd = -1 }, e) <
	    0)
		return -1;
	return base_commit(&staging, BASE_TEMPLATE, spec->name, e);
}

int template_open(const char *name, struct vm_size *size, struct err *e)
{
	scoped_base template = BASE_INIT;

	if (base_open(&template, BASE_TEMPLATE, name, e) < 0)
		return -1;
	if (size)
		*size = snapshot_size(&template, (struct vm_size){ 0 });
	return fd_take(&template.dir);
}
