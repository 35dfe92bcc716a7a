/* Sends a workspace to a new sandbox: all of it, or what has changed since it was cached. */
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/keeper/client.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/handle.h"

#define CACHED_BASELINE "baseline"

struct threshold {
	uint64_t entries, bytes;
};

/* Below these, saving a cache takes longer than it spares. */
static const struct threshold first_cache = { .entries = 1000, .bytes = 16 * MiB },
			      newer_cache = { .entries = 100, .bytes = 4 * MiB };

static void reset_upload(struct workspace *workspace)
{
	buffer_free(&workspace->upload.removed);
	changes_free(&workspace->upload.not_sent);
	workspace->upload = (struct upload){ 0 };
	baseline_free(&workspace->baseline);
	blobs_free(&workspace->blobs);
}

static bool may_send(const struct item *item)
{
	return item && !(item->flags & (SCAN_WITHHELD | SCAN_LEFTOVER));
}

static int pack_new(struct scan_packer *packer, struct err *e)
{
	const struct scan *scan = packer->scan;

	for_each_item(item, &scan->found) {
		const bool is_root = item == index_at(&scan->found, 0);
		const struct file *cached = baseline_find(scan->baseline, item->entry.path);

		if (may_send(item) && (is_root || !scan_is_as_base(item, cached)) &&
		    scan_packer_add(packer, item, e) < 0)
			return -1;
	}
	return packer_finish(&packer->packer, e);
}

/* A file that is sent again is erased first too, so that none of its old blocks stays. */
static void list_removed(struct workspace *workspace, const struct scan_packer *packer)
{
	struct upload *upload = &workspace->upload;

	for (size_t i = baseline_count(&workspace->baseline); i-- > 1;) {
		struct file *old = baseline_at(&workspace->baseline, i);
		const struct item *found = index_find(&packer->scan->found, old->path);
		const struct version new = version_of(index_find(&packer->packed, old->path));

		if (old->base.type == ABSENT || (may_send(found) && scan_is_as_base(found, old)) ||
		    (old->base.type == ARCHIVE_DIR && new.type == ARCHIVE_DIR))
			continue;
		strings_printf(&upload->removed, "%s", old->path);
		upload->has_stale_content |= new.type != old->base.type ||
					     new.hash != old->base.hash;
		upload->entries += new.type == ABSENT;
		file_set_synced(old, NO_VERSION, 0);
	}
}

/* The baseline is the cache's, or empty, and becomes what the guest will have. */
static int pack(struct workspace *workspace, struct vm_size size, struct err *e)
{
	struct baseline *baseline = &workspace->baseline;
	struct upload *upload = &workspace->upload;
	scoped_scan scan = workspace_scan(workspace, &workspace->secrets);
	scoped_scan_packer packer = { 0 };

	git_reset_cpu_budget();
	scan.is_first = true;
	upload->archive = scan_packer_begin(&packer, &scan, size.disk_mib * MiB, e);
	if (upload->archive < 0 || scan_dir(&scan, e) < 0 || pack_new(&packer, e) < 0)
		return -1;
	upload->entries = index_count(&packer.packed);
	upload->bytes = packer.packer.size;
	list_removed(workspace, &packer);
	for_each_item(item, &packer.packed)
		file_set_synced(baseline_get(baseline, item->entry.path), version_of(item),
				item->stamp);
	baseline_sort(baseline);
	scan_report(&scan, &upload->not_sent);
	baseline->sync_number = 0;
	return 0;
}

struct workspace_cache *upload_prepare(const struct sandbox_spec *spec)
{
	struct workspace *workspace = spec->workspace;
	scoped_buffer key = { 0 };

	reset_upload(workspace);
	secrets_free(&workspace->secrets);
	secrets_from_rules(&workspace->secrets, spec->network.secrets);
	/* A cache is a saved sandbox, whose memory would carry these mounts into other runs. */
	workspace->is_cached = !mounts_are_given(&spec->mounts);
	if (!workspace->is_cached)
		return NULL;
	buffer_printf(&key, "%s\n%s\n%s\n%u %u %u %u\n%s\n%s\n%s\n", workspace->user ?: "",
		      spec->image ?: "", spec->template ?: "", spec->size.cpus,
		      spec->size.memory_mib, spec->size.disk_mib, spec->size.cpu_baseline,
		      workspace->excludes, workspace->includes, workspace->path);
	buffer_append(&key, workspace->secrets.values.bytes, workspace->secrets.values.len);
	workspace_cache_name(&workspace->cache, &key);
	return &workspace->cache;
}

/* Stale content can be erased from a cached disk, but not from cached memory. */
void upload_open_cache(struct workspace *workspace, struct vm_size size)
{
	struct workspace_cache *cache = &workspace->cache;
	struct err ignored; /* the upload without a cache tries it all again */

	workspace_cache_hold(cache);
	if (cache->dir >= 0 &&
	    (baseline_load(&workspace->baseline, cache->dir, CACHED_BASELINE, &ignored) < 0 ||
	     pack(workspace, size, &ignored) < 0 ||
	     (cache->has_memory && workspace->upload.has_stale_content)))
		workspace_cache_discard(cache);
}

static int run_builtin(const struct workspace *workspace, char *name, int input, struct err *e)
{
	json_t *defaults = json_object_get(workspace->record.json, "settings");
	const struct builtin builtin = {
		.argv = (char *[]){ name, NULL },
		.user = workspace->user ?: text_or_null_at(defaults, "user"),
		.input = input,
		.output = -1,
		.signal_fd = -1,
		.event = input == workspace->upload.archive ? "copy-in" : NULL,
		.host_path = workspace->path,
		.guest_path = AGENT_WORKSPACE,
	};

	if (input >= 0)
		lseek(input, 0, SEEK_SET);
	return builtin_run(&workspace->record, &builtin, e);
}

static int erase_removed(const struct workspace *workspace, struct err *e)
{
	const struct buffer *paths = &workspace->upload.removed;

	if (!paths->len)
		return 0;

	scoped_fd list = file_in_memory(paths->bytes, paths->len);
	if (list < 0)
		return fail_errno(e, "list what is gone");
	return run_builtin(workspace, BUILTIN_ERASE_FROM_LOWER, list, e);
}

/* If this fails, the next sandbox is merely sent more. */
static void save_cache(struct workspace *workspace)
{
	scoped_staging staging = STAGING_INIT;
	struct err e;

	if (!workspace_cache_can_be_erased() ||
	    workspace_store_blobs(workspace, IN_CACHE, &e) < 0 || staging_begin(&staging, &e) < 0 ||
	    keeper_ask(&workspace->record, KEEPER_SNAPSHOT, staging.dir, &e) <= 0 ||
	    baseline_save(&workspace->baseline, staging.dir, CACHED_BASELINE, IN_CACHE, &e) < 0)
		return;
	(void)!workspace_cache_commit(&workspace->cache, &staging, &e);
}

static bool reaches(const struct upload *upload, struct threshold threshold)
{
	return upload->entries >= threshold.entries || upload->bytes >= threshold.bytes;
}

/* A large workspace is the lower folder of an overlay, which can be cached. */
static int send_as_overlay(struct workspace *workspace, struct err *e)
{
	struct workspace_cache *cache = &workspace->cache;

	if (erase_removed(workspace, e) < 0 ||
	    run_builtin(workspace, BUILTIN_ADD_TO_LOWER, workspace->upload.archive, e) < 0) {
		workspace_cache_discard(cache);
		return -1;
	}
	/* A cache that `wick prune` has removed meanwhile stays removed. */
	if (reaches(&workspace->upload, newer_cache) &&
	    (cache->dir < 0 || workspace_cache_is_stored(cache)))
		save_cache(workspace);
	fd_drop(&cache->dir);
	return run_builtin(workspace, BUILTIN_MOUNT_WORKSPACE, -1, e);
}

static int pack_and_send(struct workspace *workspace, struct err *e)
{
	if (workspace->cache.dir >= 0)
		return send_as_overlay(workspace, e);
	reset_upload(workspace);
	if (pack(workspace, workspace->record.size, e) < 0)
		return -1;
	if (workspace->is_cached && reaches(&workspace->upload, first_cache))
		return send_as_overlay(workspace, e);
	return run_builtin(workspace, BUILTIN_OPEN_WORKSPACE, workspace->upload.archive, e);
}

int workspace_upload(struct workspace *workspace, struct sandbox *sandbox,
		     const struct sync_options *options, struct err *e)
{
	const bool writes_back = workspace_writes_back(workspace);

	workspace_attach(workspace, sandbox, options);
	workspace->conflict_id = (uint32_t)workspace->record.identity;
	if (pack_and_send(workspace, e) < 0)
		return wrap(e, "send the workspace %s", workspace->path);
	changes_move(options->changes, &workspace->upload.not_sent);
	/* A run does without the sync, to start sooner. */
	if (workspace->use != WORKSPACE_RUN && sync_guest_disk(workspace, e) < 0)
		return -1;
	/* A session sends the host's later changes even to a read-only workspace. */
	if ((writes_back || workspace->use == WORKSPACE_SESSION) &&
	    workspace_save(workspace, e) < 0)
		return -1;
	if (writes_back && workspace->use != WORKSPACE_KEPT)
		record_set_flag(&workspace->record, RECORD_UNSAVED_WORK);
	return 0;
}
