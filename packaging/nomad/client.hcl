# For each Nomad client's configuration folder.

client {
  # Nomad cuts a task's kill_timeout to this, and a node needs the time to move its sandboxes.
  max_kill_timeout = "30m"
}

# Wick makes its own jails.
plugin "raw_exec" {
  config {
    enabled = true
  }
}
