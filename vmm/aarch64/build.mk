KERNEL := Image
ARCH_HARDENING := -mbranch-protection=standard
ARCH_LIBRARIES := -lfdt
export DEBIAN_ARCH := arm64
