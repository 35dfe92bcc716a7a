pytest_plugins = ["harness.markers"]
