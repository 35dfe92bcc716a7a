#include "sandbox/workspace/upload.h"

#include <fcntl.h>

#include "base/fd.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/command.h"

#define BASELINE "baseline" /* in a workspace cache's folder */

struct amount {
	uint64_t entries, bytes;
};

/* Below these, a save takes longer than it spares. */
static const struct amount worth_a_workspace_cache = { .entries = 1000, .bytes = 16 * MiB },
			   worth_another = { .entries = 100, .bytes = 4 * MiB };

static void forget_shipment(struct workspace *workspace)
{
	buffer_free(&workspace->shipment.removed);
	changes_free(&workspace->shipment.not_sent);
	workspace->shipment = (struct shipment){ 0 };
	baseline_free(&workspace->baseline);
	blobs_free(&workspace->blobs);
}

static bool is_to_be_sent(const struct item *item)
{
	return item && !(item->flags & (SCAN_WITHHELD | SCAN_LEFTOVER));
}

static int pack_new(struct workspace *workspace, struct scan_packer *packer, struct err *e)
{
	const struct index *found = &packer->scan->found;

	for (size_t i = 0; i < index_count(found); i++) {
		const struct item *item = index_at(found, i);

		if (is_to_be_sent(item) &&
		    (!i || !scan_is_as_base(item, baseline_find(&workspace->baseline,
								item->entry.path))) &&
		    scan_packer_add(packer, item, e) < 0)
			return -1;
	}
	return packer_finish(&packer->packer, e);
}

/* A file that is sent again goes first too, so that no old block of it stays on the disk. */
static void list_removed(struct workspace *workspace, const struct scan_packer *packer)
{
	struct shipment *shipment = &workspace->shipment;

	for (size_t i = baseline_count(&workspace->baseline); i-- > 1;) {
		struct file *old = baseline_at(&workspace->baseline, i);
		const struct item *found = index_find(&packer->scan->found, old->path);
		const struct version new = version_of(index_find(&packer->packed, old->path));

		if (old->base.type == ABSENT ||
		    (is_to_be_sent(found) && scan_is_as_base(found, old)) ||
		    (old->base.type == ARCHIVE_DIR && new.type == ARCHIVE_DIR))
			continue;
		buffer_append(&shipment->removed, old->path, strlen(old->path) + 1);
		shipment->has_lost_any |= new.type != old->base.type || new.hash != old->base.hash;
		shipment->entries += new.type == ABSENT;
		file_agree(old, NO_VERSION, 0);
	}
}

/* The baseline is that of the workspace cache, or empty, and becomes what the guest will have. */
static int pack(struct workspace *workspace, struct vm_size size, struct err *e)
{
	struct shipment *shipment = &workspace->shipment;
	scoped_scan scan = workspace_scan(workspace, &workspace->secrets);
	scoped_scan_packer packer = { 0 };

	git_begin_job();
	scan.is_first = true;
	shipment->archive = blobs_own(&workspace->blobs, store_temporary_file(e));
	scan_packer_begin(&packer, &scan, shipment->archive, transfer_size_max(size));
	if (shipment->archive < 0 || scan_dir(&scan, e) < 0 || pack_new(workspace, &packer, e) < 0)
		return -1;
	shipment->entries = index_count(&packer.packed);
	shipment->bytes = packer.packer.size;
	list_removed(workspace, &packer);
	for (size_t i = 0; i < index_count(&packer.packed); i++) {
		const struct item *item = index_at(&packer.packed, i);

		file_agree(baseline_get(&workspace->baseline, item->entry.path), version_of(item),
			   item->stamp);
	}
	baseline_sort(&workspace->baseline);
	scan_report(&scan, &workspace->baseline, &shipment->not_sent);
	scan_note_leftovers(&scan, &workspace->baseline);
	workspace->baseline.sync_number = 0;
	return 0;
}

/* What a guest's memory once had cannot be erased from it. */
static void find_workspace_cache(struct workspace_cache *start, struct vm_size size)
{
	struct workspace *workspace = container_of(start, struct workspace, workspace_cache);
	struct err ignored; /* without a workspace cache it is all tried again */

	workspace_cache_hold(start);
	if (start->dir >= 0 &&
	    (baseline_load(&workspace->baseline, start->dir, BASELINE, &ignored) < 0 ||
	     pack(workspace, size, &ignored) < 0 ||
	     (start->has_memory && workspace->shipment.has_lost_any)))
		workspace_cache_discard(start);
}

void upload_prepare(struct workspace *workspace, struct sandbox_spec *spec, const char *user)
{
	const struct buffer *secrets = &workspace->secrets.values;
	scoped_buffer subject = { 0 };

	if (!workspace->path)
		return;
	forget_shipment(workspace);
	secrets_free(&workspace->secrets);
	secrets_from_environment(&workspace->secrets, spec->network.secrets);
	buffer_printf(&subject, "%s\n%s\n%s\n%u %u %u\n%s\n%s\n%s\n", user ?: "", spec->image ?: "",
		      spec->template ?: "", spec->size.cpus, spec->size.memory_mib,
		      spec->size.disk_mib, workspace->excludes, workspace->includes,
		      workspace->path);
	buffer_append(&subject, secrets->bytes, secrets->len);
	spec->workspace_cache = &workspace->workspace_cache;
	spec->workspace_cache->find = find_workspace_cache;
	workspace_cache_name(spec->workspace_cache, &subject);
}

struct sending {
	struct workspace *workspace;
	struct record *record;
	const char *user;
};

static int ask(const struct sending *sending, char *name, int input, const char *event,
	       struct err *e)
{
	const struct builtin builtin = { .argv = (char *[]){ name, NULL },
					 .user = sending->user,
					 .input = input,
					 .output = -1,
					 .signal_fd = -1,
					 .event = event,
					 .host_path = sending->workspace->path,
					 .guest_path = AGENT_WORKSPACE };

	if (input >= 0)
		lseek(input, 0, SEEK_SET);
	return builtin_run(sending->record, &builtin, e);
}

static int remove_what_is_gone(const struct sending *sending, struct err *e)
{
	const struct buffer *paths = &sending->workspace->shipment.removed;

	if (!paths->len)
		return 0;

	scoped_fd list = file_in_memory(paths->bytes, paths->len);
	return list < 0 ? fail_errno(e, "list what is gone") :
			  ask(sending, BUILTIN_ERASE_FROM_LOWER, list, NULL, e);
}

static int save_workspace_cache(const struct sending *sending, struct err *e)
{
	struct workspace *workspace = sending->workspace;
	scoped_staging staging = STAGING_INIT;

	if (!workspace_cache_can_be_erased() ||
	    workspace_store_blobs(workspace, sending->record, IN_CACHE, e) < 0 ||
	    staging_begin(&staging, e) < 0 ||
	    keeper_ask(sending->record, KEEPER_SNAPSHOT, staging.dir, e) <= 0 ||
	    baseline_save(&workspace->baseline, staging.dir, BASELINE, IN_CACHE, e) < 0)
		return -1;
	return workspace_cache_commit(&workspace->workspace_cache, &staging, e);
}

static bool reaches(const struct shipment *shipment, struct amount bar)
{
	return shipment->entries >= bar.entries || shipment->bytes >= bar.bytes;
}

static int send_on_top(const struct sending *sending, struct err *e)
{
	const struct shipment *shipment = &sending->workspace->shipment;
	struct workspace_cache *start = &sending->workspace->workspace_cache;

	if (remove_what_is_gone(sending, e) < 0 ||
	    ask(sending, BUILTIN_ADD_TO_LOWER, shipment->archive, "copy-in", e) < 0) {
		workspace_cache_discard(start);
		return -1;
	}
	/* If this fails, the next sandbox only has more to be sent. The store may have been pruned.
	 */
	if (reaches(shipment, worth_another) &&
	    (start->dir < 0 || workspace_cache_is_stored(start)))
		(void)!save_workspace_cache(sending, &(struct err){ 0 });
	fd_drop(&start->dir);
	return ask(sending, BUILTIN_MOUNT_WORKSPACE, -1, NULL, e);
}

static int pack_and_send(const struct sending *sending, struct err *e)
{
	struct workspace *workspace = sending->workspace;

	if (workspace->workspace_cache.dir >= 0)
		return send_on_top(sending, e);
	forget_shipment(workspace);
	if (pack(workspace, sending->record->size, e) < 0)
		return -1;
	if (reaches(&workspace->shipment, worth_a_workspace_cache))
		return send_on_top(sending, e);
	return ask(sending, BUILTIN_OPEN_WORKSPACE, workspace->shipment.archive, "copy-in", e);
}

int upload_send(struct workspace *workspace, struct record *record, const char *user,
		struct changes *changes, struct err *e)
{
	workspace->suffix = (uint32_t)record->identity;
	if (pack_and_send(
		    &(struct sending){ .workspace = workspace, .record = record, .user = user },
		    e) < 0)
		return wrap(e, "send the workspace %s", workspace->path);
	changes_move(changes, &workspace->shipment.not_sent);
	return 0;
}
