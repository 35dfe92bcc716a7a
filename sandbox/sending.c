#include "sandbox/sending.h"

#include <fcntl.h>

#include "base/fd.h"
#include "sandbox/baseline.h"
#include "sandbox/git_repository.h"
#include "sandbox/store.h"
#include "sandbox/transfer.h"
#include "sandbox/version.h"

/* Lists in a head start's folder. */
#define BASELINE "baseline"
#define CREDENTIALS "credentials"

struct amount {
	uint64_t entries, bytes;
};

/* Below these, a save takes longer than it spares. */
static const struct amount worth_a_head_start = { 1000, 16 * MiB },
			   worth_another = { 100, 4 * MiB };

struct sending {
	struct workspace *workspace;
	struct record *record;
	const char *user;
	struct index base; /* what the head start has */
	struct amount moved;
	uint64_t began;
};

static void sending_free(struct sending *sending)
{
	index_free(&sending->base);
}

bool usually_holds_credentials(const char *path)
{
	static const char *const names[] = {
		".env",
		".env.local",
		".env.production",
		".netrc",
		".pypirc",
		".aws",
		".ssh",
		".kube",
		".gnupg",
		"id_rsa",
		"id_ecdsa",
		"id_ed25519",
		".git-credentials",
		"credentials.json",
	};
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (*name == *names[i] && strcmp(name, names[i]) == 0)
			return true;
	}
	return strcmp(strrchr(name, '.') ?: "", ".tfstate") == 0;
}

/* What a head start once had can still be read from its disk, so a removed key must end it. */
static bool has_same_credentials(const struct workspace *workspace)
{
	scoped_tree host = TREE_INIT(workspace->folder, -1, -1);
	scoped_index then = { 0 };

	if (baseline_load(workspace->head_start.folder, CREDENTIALS, &then, NULL,
			  &(struct err){ 0 }) < 0)
		return false;
	for (size_t i = 0; i < index_count(&then); i++) {
		const struct item *item = index_at(&then, i);

		if (!versions_match(version_on_host(&host, item->entry.path, item),
				    version_of(item)))
			return false;
	}
	return true;
}

static void find_head_start(struct head_start *start)
{
	struct workspace *workspace = container_of(start, struct workspace, head_start);

	index_free(&workspace->sent);
	head_start_hold(start);
	if (start->folder >= 0 && (!has_same_credentials(workspace) ||
				   baseline_load(start->folder, BASELINE, &workspace->sent, NULL,
						 &(struct err){ 0 }) < 0))
		head_start_discard(start);
}

void sending_prepare(struct workspace *workspace, struct sandbox_spec *spec, const char *user)
{
	if (!workspace->path)
		return;

	scoped_heap char *subject =
		xasprintf("%s\n%s\n%s\n%u %u %u\n%s\n%s", user ?: "", spec->image ?: "",
			  spec->template ?: "", spec->size.cpus, spec->size.memory_mib,
			  spec->size.disk_mib, workspace->excludes, workspace->path);
	spec->head_start = &workspace->head_start;
	spec->head_start->find = find_head_start;
	head_start_name(spec->head_start, subject);
}

static void on_packed(void *context, const char *path, const struct stat *st, uint64_t hash)
{
	struct sending *sending = context;
	struct index *sent = &sending->workspace->sent;

	merge_note_sent(sent, path, st, hash);
	if (!parcel_stamp_is_sure(st, sending->began))
		index_at(sent, index_count(sent) - 1)->stamp = 0;
	sending->moved.entries++;
	sending->moved.bytes += S_ISREG(st->st_mode) ? st->st_size : 0;
}

static bool is_in_base(void *context, const char *path, const struct stat *st)
{
	struct sending *sending = context;
	const struct item *old = index_find(&sending->base, path);
	const struct version folder = { PARCEL_FOLDER, st->st_mode & ACCESSPERMS };

	if (!old || !(S_ISDIR(st->st_mode) ? versions_match(version_of(old), folder) :
					     old->stamp == parcel_stamp(path, st)))
		return false;
	merge_note_sent(&sending->workspace->sent, path, st, old->hash);
	return true;
}

/* Returns the parcel. */
static int pack(struct sending *sending, struct err *e)
{
	struct workspace *workspace = sending->workspace;
	const uint64_t size_max = transfer_size_max(sending->record);
	scoped_repository repository = { 0 };
	const bool is_linked = repository_find(&repository, workspace->path, size_max) &&
			       repository.is_linked;
	const struct pack_options options = { size_max,
					      .on_entry = on_packed,
					      sending,
					      workspace->excludes,
					      .omits = is_in_base,
					      is_linked ? repository.grafts : NULL };
	scoped_fd parcel = store_nameless_file(e);

	if (parcel < 0 || parcel_pack(workspace->folder, ".", parcel, &options, e) < 0)
		return -1;
	index_sort(&workspace->sent);
	lseek(parcel, 0, SEEK_SET);
	return fd_take(&parcel);
}

static int ask(const struct sending *sending, char *name, int input, const char *event,
	       struct err *e)
{
	const struct chore chore = {
		(char *[]){ name, NULL }, sending->user,  input, -1, -1, .event = event,
		sending->workspace->path, AGENT_WORKSPACE
	};

	return visit_chore(sending->record, &chore, e);
}

static int remove_what_is_gone(struct sending *sending, struct err *e)
{
	scoped_buffer paths = { 0 };

	for (size_t i = index_count(&sending->base); i-- > 1;) {
		const struct item *old = index_at(&sending->base, i);
		const struct item *new = index_find(&sending->workspace->sent, old->entry.path);

		/* A changed file goes too, so that the disk need not hold both versions. */
		if (version_of(new).type == version_of(old).type &&
		    version_of(new).hash == version_of(old).hash)
			continue;
		buffer_append(&paths, old->entry.path, strlen(old->entry.path) + 1);
		sending->moved.entries += !new;
	}
	if (!paths.len)
		return 0;

	scoped_fd list = file_in_memory(paths.bytes, paths.len);
	return list < 0 ? fail_errno(e, "list what is gone") :
			  ask(sending, CHORE_UNSTOCK_WORKSPACE, list, NULL, e);
}

static void list_credentials(const struct index *all, struct index *found)
{
	const char *folder = NULL;

	for (size_t i = 1; i < index_count(all); i++) {
		const struct item *item = index_at(all, i);
		const bool is_within = folder && path_is_beneath(item->entry.path, folder);

		if (!is_within && !usually_holds_credentials(item->entry.path))
			continue;
		folder = is_within ? folder : item->entry.path;

		struct item *copy = index_add(found, &item->entry);
		copy->hash = item->hash;
		copy->stamp = item->stamp;
	}
}

static int save_head_start(const struct sending *sending, struct err *e)
{
	scoped_index credentials = { 0 };
	const struct workspace *workspace = sending->workspace;
	scoped_draft draft = DRAFT_INIT;

	list_credentials(&workspace->sent, &credentials);
	if (draft_begin(&draft, e) < 0 ||
	    keeper_ask(sending->record, KEEPER_SNAPSHOT, draft.folder, e) <= 0 ||
	    baseline_save(draft.folder, BASELINE, &workspace->sent, 0, e) < 0 ||
	    baseline_save(draft.folder, CREDENTIALS, &credentials, 0, e) < 0)
		return -1;
	return head_start_commit(&workspace->head_start, &draft, e);
}

static bool reaches(struct amount amount, struct amount bar)
{
	return amount.entries >= bar.entries || amount.bytes >= bar.bytes;
}

/* While we were sending, a key may have been removed, or the store pruned. */
static bool may_be_saved(const struct workspace *workspace)
{
	return workspace->head_start.folder < 0 ||
	       (head_start_is_stored(&workspace->head_start) && has_same_credentials(workspace));
}

static int send_on_top(struct sending *sending, int parcel, struct err *e)
{
	struct head_start *start = &sending->workspace->head_start;

	if (remove_what_is_gone(sending, e) < 0 ||
	    ask(sending, CHORE_STOCK_WORKSPACE, parcel, "copy-in", e) < 0) {
		head_start_discard(start);
		return -1;
	}
	/* If this fails, the next sandbox only has more to be sent. */
	if (reaches(sending->moved, worth_another) && may_be_saved(sending->workspace))
		(void)!save_head_start(sending, &(struct err){ 0 });
	fd_drop(&start->folder);
	return ask(sending, CHORE_MOUNT_WORKSPACE, -1, NULL, e);
}

static int pack_and_send(struct sending *sending, struct err *e)
{
	const struct head_start *start = &sending->workspace->head_start;
	scoped_fd parcel = pack(sending, e);

	if (parcel < 0)
		return -1;
	return start->folder >= 0 || reaches(sending->moved, worth_a_head_start) ?
		       send_on_top(sending, parcel, e) :
		       ask(sending, CHORE_OPEN_WORKSPACE, parcel, "copy-in", e);
}

int sending_send(struct workspace *workspace, struct record *record, const char *user,
		 struct err *e)
{
	scoped(sending_free) struct sending sending = { workspace, record, user,
							.began = realtime_ns() };

	if (workspace->head_start.folder >= 0)
		sending.base = workspace->sent;
	else
		index_free(&workspace->sent);
	workspace->sent = (struct index){ 0 };
	workspace->sync_number = 0;
	return pack_and_send(&sending, e) < 0 ? wrap(e, "send the workspace %s", workspace->path) :
						0;
}
