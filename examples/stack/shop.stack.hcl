# A database, then its migration, then an API. The node needs a host volume named "shop":
#
#   mkdir -p ~/shop && make run ARGS="--volume shop=$HOME/shop"
#   corral stack apply examples/stack/shop.stack.hcl --wait

variable "greeting" {
  type    = string
  default = "Welcome"
}

stack "shop" {
  variable "db" {
    path  = "nomad/jobs/shop-api"
    items = { password = "not-a-real-secret" }
  }

  file "conf" {
    node_pool = "default"
    volume    = "shop"
    path      = "api.json"
    content   = jsonencode({ greeting = var.greeting })
  }

  job "db" {
    source = "db.nomad.hcl"
  }

  job "migrate" {
    source   = "migrate.nomad.hcl"
    vars     = { products = ["rope", "saddle"] }
    requires = ["job.db"]
  }

  job "api" {
    source    = "api.nomad.hcl"
    requires  = ["job.migrate", "variable.db", "file.conf"]
    on_change = "restart"
  }
}
