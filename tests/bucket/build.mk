.PHONY: bucket-test
bucket-test: all | needs-test
	$(Q)$(PYTEST) -n 2 tests/bucket

test: bucket-test
