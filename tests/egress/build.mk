.PHONY: egress-test
egress-test: all | needs-test
	$(Q)$(PYTEST) tests/egress

test: egress-test
