namespace "team-*" {
  policy       = "read"
  capabilities = ["submit-job", "read-logs"]
  variables {
    path "shop/*" {
      capabilities = ["read", "list"]
    }
  }
}
node_pool "gpu" {
  policy = "write"
}
host_volume "data-*" {
  policy = "read"
}
node {
  policy = "read"
}
operator {
  policy = "deny"
}
