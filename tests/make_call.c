/* Has a thread of another process make a system call, to show what its filter does with that. */
#include <elf.h>
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#define ARGUMENTS 4

static struct user_regs_struct regs;

static long move(int request, pid_t thread, long set, void *value, size_t size)
{
	return ptrace(request, thread, set, &(struct iovec){ value, size });
}

/* Both make the thread run its system call's instruction again, or return false if it is in none.
 */
#ifdef __aarch64__
static bool redirect(pid_t thread, unsigned long number, const unsigned long *arguments)
{
	/* Linux has already stepped back for a call that it will restart. */
	for (unsigned back = 0; back <= 4; back += 4) {
		if ((uint32_t)ptrace(PTRACE_PEEKTEXT, thread, regs.pc - back, 0) != 0xd4000001)
			continue;
		regs.pc -= back;
		regs.regs[8] = number;
		memcpy(regs.regs, arguments, ARGUMENTS * sizeof(*arguments));
		return true;
	}
	return false;
}
#else
static bool redirect(pid_t thread, unsigned long number, const unsigned long *arguments)
{
	if ((long)regs.orig_rax < 0)
		return false;
	regs.rip -= 2;
	regs.rax = number;
	regs.orig_rax = -1;
	regs.rdi = arguments[0];
	regs.rsi = arguments[1];
	regs.rdx = arguments[2];
	regs.r10 = arguments[3];
	return true;
}
#endif

int main(int argc, char **argv)
{
	unsigned long arguments[ARGUMENTS] = { 0 };

	if (argc < 3 || argc > 3 + ARGUMENTS)
		errx(2, "give a thread's id, a call's number, and up to four arguments");
	for (int i = 3; i < argc; i++)
		arguments[i - 3] = strtoul(argv[i], NULL, 0);

	pid_t thread = (pid_t)strtol(argv[1], NULL, 10);
	if (ptrace(PTRACE_SEIZE, thread, 0, 0) < 0)
		err(1, "attach");
	do {
		if (ptrace(PTRACE_INTERRUPT, thread, 0, 0) < 0 ||
		    waitpid(thread, NULL, __WALL) < 0 ||
		    move(PTRACE_GETREGSET, thread, NT_PRSTATUS, &regs, sizeof(regs)) < 0)
			err(1, "stop the thread");
	} while (!redirect(thread, strtoul(argv[2], NULL, 10), arguments) &&
		 ptrace(PTRACE_CONT, thread, 0, 0) == 0);

	if (move(PTRACE_SETREGSET, thread, NT_PRSTATUS, &regs, sizeof(regs)) < 0 ||
	    ptrace(PTRACE_DETACH, thread, 0, 0) < 0)
		err(1, "redirect the thread");
	return 0;
}
