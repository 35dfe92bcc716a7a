HOSTILE := $(wildcard tests/hostile/*.[ch] tests/hostile/$(ARCH)/*.[ch])
HOSTILE_x86_64 := -Wl,-Ttext-segment=0x100000
HOSTILE_aarch64 := -Wl,--section-start=.head=0x80200000,-Ttext=0x80201000

$(B)/tests/hostile: $(HOSTILE) | needs-build
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) -Itests/hostile/$(ARCH) -O2 -ffreestanding -fno-pie \
		-fno-stack-protector -mgeneral-regs-only -nostdlib -static $(HOSTILE_$(ARCH)) \
		-Wl,--build-id=none -o $@ $(filter %.c,$^)
ifeq ($(KERNEL),Image)
	$(Q)$(CROSS)objcopy -O binary $@
endif

TEST_FILES += $(B)/tests/hostile
