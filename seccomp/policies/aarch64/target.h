#pragma once

#define TARGET_ARCH SCMP_ARCH_AARCH64
