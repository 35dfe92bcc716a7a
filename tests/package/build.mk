# Each test that needs KVM starts the emulated host itself, since it enters another root.
.PHONY: test-package
test-package: $(B)/tests/debian/index.json | needs-test needs-images needs-package-test
	$(Q)$(MAKE) --no-print-directory deb
	$(Q)$(MAKE) --no-print-directory ARCH=$(OTHER_ARCH) deb
	$(Q)$(PYTEST) tests/package

# On Debian 12, Ubuntu's keys are in the backports, which the emulator adds.
needs-package-test: needs-emulator
