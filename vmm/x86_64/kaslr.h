/* Gives a vmlinux the random virtual address that a bzImage's own code would give it. */
#pragma once

#include "vmm/x86_64/loader.h"

/* Does nothing unless the file has a section .kaslr_relocs, or if @cmdline says nokaslr. */
must_check int kaslr_apply(const struct guest_memory *memory, const struct boot_image *file,
			   const char *cmdline, struct loaded_kernel *kernel, struct err *e);
