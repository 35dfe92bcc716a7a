#include "cli/ssh/host_key.h"

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/store.h"

#define PRIVATE_KEY "host_key"
#define KEY_FILE_MAX (4 * KiB)

static int save(int dir, const char *name, const char *text, struct err *e)
{
	if (file_replace(dir, name, text, strlen(text), IN_CACHE) < 0)
		return fail_errno(e, "write " HOST_KEY_DIR "/%s in the store", name);
	return 0;
}

static int read_or_make_key(int dir, ssh_key *key, struct err *e)
{
	scoped_buffer stored = { 0 };
	scoped_heap char *text = NULL;

	if (file_read_at(dir, PRIVATE_KEY, KEY_FILE_MAX, &stored) == 0 &&
	    ssh_pki_import_privkey_base64((char *)stored.bytes, NULL, NULL, NULL, key) == SSH_OK)
		return 0;
	if (ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, key) != SSH_OK ||
	    ssh_pki_export_privkey_base64(*key, NULL, NULL, NULL, &text) != SSH_OK)
		return fail(e, "make an SSH host key: libssh refused; allow it Ed25519 keys");
	return save(dir, PRIVATE_KEY, text, e);
}

static int list_as_known(int dir, ssh_key key, struct err *e)
{
	scoped_buffer stored = { 0 };
	scoped_heap char *public = NULL;

	if (ssh_pki_export_pubkey_base64(key, &public) != SSH_OK)
		return fail(e, "encode the SSH host key: libssh refused; remove " HOST_KEY_DIR
			       "/" PRIVATE_KEY " from the store");

	scoped_heap char *line = xasprintf(HOST_KEY_ALIAS " %s %s\n",
					   ssh_key_type_to_char(ssh_key_type(key)), public);
	if (file_read_at(dir, KNOWN_HOSTS, KEY_FILE_MAX, &stored) == 0 &&
	    strcmp((char *)stored.bytes, line) == 0)
		return 0;
	return save(dir, KNOWN_HOSTS, line, e);
}

ssh_key host_key_load(struct err *e)
{
	scoped_fd dir = store_open(HOST_KEY_DIR, e);
	scoped_fd lock = dir < 0 ? -1 : store_lock(HOST_KEY_DIR "/" PRIVATE_KEY, e);
	ssh_key key = NULL;

	if (lock >= 0 && read_or_make_key(dir, &key, e) == 0 && list_as_known(dir, key, e) == 0)
		return key;
	ssh_key_free(key);
	return NULL;
}
