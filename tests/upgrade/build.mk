# The last release, which is 0.1.0.
RELEASE := d75e0b7936f39c4fdb7517d487bee04ff43d213a

# After the guest, whose kernel it then finds in the cache.
.PHONY: last-release test-upgrade
last-release: | guest needs-test
	$(Q)mkdir -p $(B)/tests && tests/upgrade/build-release $(RELEASE) $(B)/tests/last-release

# The tests of one file share a store.
test-upgrade: all guest last-release | needs-test
	$(Q)tools/with-kvm --memory 6144 -- $(PYTEST) -n 2 --dist loadfile tests/upgrade
