/* The names of the architecture that this program was built for, which its guests share. */
#pragma once

#include <elf.h>
#include <stdint.h>

#ifdef __aarch64__
#define OWN_MACHINE EM_AARCH64
#define OCI_ARCHITECTURE "arm64"
#define GUEST_KERNEL "guest/Image"
#else
#define OWN_MACHINE EM_X86_64
#define OCI_ARCHITECTURE "amd64"
#define GUEST_KERNEL "guest/vmlinux"
#endif

static inline const char *machine_name(uint32_t machine)
{
	if (machine == EM_X86_64)
		return "x86-64";
	return machine == EM_AARCH64 ? "aarch64" : "another CPU";
}
