/* Has a thread of another process make a system call, to show what its filter does with that. */
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#define SYSCALL_INSTRUCTION_LEN 2

int main(int argc, char **argv)
{
	struct user_regs_struct regs;

	if (argc < 3 || argc > 7)
		errx(2, "give a thread's id, a call's number, and up to four arguments");

	pid_t thread = (pid_t)strtol(argv[1], NULL, 10);
	if (ptrace(PTRACE_SEIZE, thread, 0, 0) < 0)
		err(1, "attach");
	/* Catch it in a system call, and have it run that instruction again for ours. */
	do {
		if (ptrace(PTRACE_INTERRUPT, thread, 0, 0) < 0 ||
		    waitpid(thread, NULL, __WALL) < 0 ||
		    ptrace(PTRACE_GETREGS, thread, 0, &regs) < 0)
			err(1, "stop the thread");
	} while ((long)regs.orig_rax < 0 && ptrace(PTRACE_CONT, thread, 0, 0) == 0);

	regs.rip -= SYSCALL_INSTRUCTION_LEN;
	regs.rax = strtoul(argv[2], NULL, 10);
	regs.orig_rax = -1;

	unsigned long long *arguments[] = { &regs.rdi, &regs.rsi, &regs.rdx, &regs.r10 };
	for (int i = 0; i < 4; i++)
		*arguments[i] = 3 + i < argc ? strtoull(argv[3 + i], NULL, 0) : 0;
	if (ptrace(PTRACE_SETREGS, thread, 0, &regs) < 0 || ptrace(PTRACE_DETACH, thread, 0, 0) < 0)
		err(1, "redirect the thread");
	return 0;
}
