name       = "one"
datacenter = "east"

server {
  num_schedulers     = 4
  enabled_schedulers = ["service", "batch"]
  heartbeat_grace    = "30s"
  log_tails_max_mb   = 16
  default_scheduler_config {
    scheduler_algorithm = "spread"
    preemption_config {
      batch_scheduler_enabled = true
    }
  }
}

client {
  node_pool               = "gpu"
  memory_total_mb         = 4096
  min_dynamic_port        = 20000
  max_kill_timeout        = "1m"
  gc_disk_usage_threshold = 80.5
  meta {
    rack = "r1"
  }
  reserved {
    memory         = 1024
    cores          = "0-1"
    reserved_ports = "22,8500-8600"
  }
  gpu "big" {
    count  = 2
    memory = 81920
  }
  host_network "private" {
    cidr = "10.0.0.0/8"
  }
  host_volume "data" {
    path      = "/srv/data"
    read_only = true
  }
  artifact {
    http_max_size = "2GiB"
  }
}

plugin "docker" {
  config {
    allow_caps            = ["chown"]
    allow_host_namespaces = ["pid"]
    auth {
      config = "/etc/corral/registries.json"
    }
    volumes {
      selinuxlabel = "z"
    }
  }
}
