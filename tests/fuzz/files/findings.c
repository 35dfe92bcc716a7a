/* Seeds that once broke a rule, or that a review showed could. */
#include "tests/fuzz/files/seed_steps.h"

/* clang-format off */
void write_seeds_of_findings(void)
{
	/* Without its HEAD, a repository's config would be an ordinary file, password and all. */
	SEED(0, LOOKUP(A, LIVE, N_BARE), UNLINK(A, N_HEAD), CAT(A, N_CONFIG));
	SEED(0, RENAME(LIVE, N_GIT, LIVE, N_NEW), LOOKUP(A, LIVE, N_NEW),
	     RENAME(A, N_HEAD, A, N_NEW), CAT(A, N_CONFIG));
	/* Renaming a folder to itself replaces nothing, and so must refund nothing. */
	SEED(0, MKDIR(A, VOLUME, N_DIR), FORGET(A), RENAME(VOLUME, N_DIR, VOLUME, N_DIR));
	/* A forged repeat makes a FIFO of a full file, which a new count must not leave out. */
	SEED(0, CREATE(A, VOLUME, N_FILE), AGAIN, WRITE(A, 0, 50000), AGAIN,
	     MKNOD(B, VOLUME, N_FILE, M_FIFO), STEP_KILL, MKDIR(B, VOLUME, N_DIR));
	/* A second try's descriptor outlasted the server. */
	SEED(0, GETATTR(A), LOOKUP(A, LIVE, N_FILE));
	/* An open config showed its password once the host had moved its folder. */
	SEED(NO_INOTIFY, LOOKUP(A, LIVE, N_BARE), FIND_AND_OPEN(B, A, N_CONFIG, FOR_READING),
	     HOST(HOST_RENAME, P_BARE, P_NEW), READ(B));
	/* The guest's own write or rename made the host's last write look vetted. */
	SEED(HAS_SECRETS, FIND_AND_OPEN(A, LIVE, N_FILE, FOR_WRITING), AT_ONCE | GETATTR(LIVE),
	     AT_ONCE | WRITE(A, 0, 1), AT_ONCE | READ(A), HOST(HOST_WRITE_SECRET, 0, S_TOKEN));
	SEED(NO_INOTIFY, LOOKUP(A, LIVE, N_DIR), CREATE(B, A, N_ENV), WRITE(B, 0, 9), READ(B),
	     HOST(HOST_WRITE_SECRET, 0, S_ENV), WRITE(B, 0, 1), READ(B));
	SEED(HAS_SECRETS | NO_INOTIFY, FIND_AND_OPEN(A, LIVE, N_FILE, FOR_READING),
	     HOST(HOST_WRITE_SECRET, 0, S_TOKEN), RENAME(LIVE, N_FILE, LIVE, N_NEW), READ(A));
	/* A second try's descriptor kept a removed file, which no longer counted. */
	SEED(0, CREATE(A, VOLUME, N_FILE), WRITE(A, 0, 50000), RELEASE(A), GETATTR(B),
	     LOOKUP(A, VOLUME, N_FILE), UNLINK(VOLUME, N_FILE));
	/* So did a lock's, when there was no place for the file's own. */
	SEED(FEW_FDS, CREATE(A, VOLUME, N_FILE), WRITE(A, 0, 30000),
	     LOCK(FUSE_SETLK, A, 1, 0, 9, F_RDLCK), CREATE(B, VOLUME, N_NEW),
	     UNLINK(VOLUME, N_NEW), CREATE(B, VOLUME, N_NEW), UNLINK(VOLUME, N_NEW),
	     UNLINK(VOLUME, N_FILE));
	/* So did an open file whose last name had no node. */
	SEED(FEW_NODES, CREATE(A, VOLUME, N_FILE), WRITE(A, 0, 30000), LIST(LIVE),
	     LINK(B, A, VOLUME, N_NEW), UNLINK(VOLUME, N_FILE), UNLINK(VOLUME, N_NEW));
	/* A load made its copy of a removed file in a read-only folder. */
	SEED(0, FIND_AND_OPEN(A, READ_ONLY, N_FILE, FOR_READING),
	     HOST_IN(READ_ONLY, HOST_REMOVE, P_FILE, 0), PAUSE);
	/* These left a node that nothing referred to. */
	SEED(0, INTERRUPT(BY_KILL, 2), CREATE(A, LIVE, N_SUB));
	SEED(FEW_FDS, CREATE(A, LIVE, N_NEW), UNLINK(LIVE, N_NEW), CREATE(A, LIVE, N_NEW),
	     UNLINK(LIVE, N_NEW), CREATE(A, LIVE, N_NEW));
	SEED(0, LOOKUP(A, LIVE, N_DIR), MKNOD(B, A, N_ENV, M_FILE), FORGET(B),
	     RENAME(A, N_ENV, A, N_NEW));
	/* On ext4, a folder keeps the blocks of removed names until it is removed and closed. */
	SEED(0, MKDIR(A, VOLUME, N_DIR), STEP_REPEAT, NUMBERED_NAMES,
	     MKNOD(B, A, N_NUMBERED, M_FILE), STEP_REPEAT, NUMBERED_NAMES, UNLINK(A, N_NUMBERED),
	     STEP_KILL, MKDIR(B, VOLUME, N_NEW), FUSE_OPENDIR, A, LIST(A), RMDIR(VOLUME, N_DIR),
	     FUSE_RELEASEDIR, A);
	SEED(0, MKDIR(A, VOLUME, N_DIR), MKDIR(B, VOLUME, N_NEW), STEP_REPEAT, NUMBERED_NAMES,
	     MKNOD(C, A, N_NUMBERED, M_FILE), STEP_REPEAT, NUMBERED_NAMES,
	     RENAME(A, N_NUMBERED, B, N_NUMBERED), RMDIR(VOLUME, N_DIR));
	/* A damaged save left a node without a parent, which its other name still found. */
	SEED(0, CREATE(A, VOLUME, N_FILE), LINK(B, A, VOLUME, N_OTHER), DAMAGE(2 * 134, 0),
	     RENAME(VOLUME, N_FILE, VOLUME, N_NEW));
}
/* clang-format on */
