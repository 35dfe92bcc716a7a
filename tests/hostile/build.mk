$(B)/tests/hostile.elf: $(wildcard tests/hostile/*.[ch]) | needs-build
	$(call step,CC)
	$(Q)$(CC) $(LANGUAGE) $(WARNINGS) -O2 -ffreestanding -fno-pie -fno-stack-protector \
		-mgeneral-regs-only -nostdlib -static -Wl,-Ttext-segment=0x100000,--build-id=none \
		-o $@ $(filter %.c,$^)

TEST_FILES += $(B)/tests/hostile.elf
