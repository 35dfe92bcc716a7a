KERNEL := vmlinux
ARCH_HARDENING := -fcf-protection
ARCH_LINKING := -Wl,-z,pack-relative-relocs
export DEBIAN_ARCH := amd64
