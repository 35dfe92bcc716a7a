# With ACLs on, this lets the survey set a machine's metadata.

node {
  policy = "write"
}
