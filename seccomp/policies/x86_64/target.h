#pragma once

#include <asm/prctl.h>

#define TARGET_ARCH SCMP_ARCH_X86_64
