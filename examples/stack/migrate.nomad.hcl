# Makes the table, which fails unless the database is up. It is safe to run twice.

variable "products" {
  type = list(string)
}

locals {
  program = <<-PYTHON
    import json, pathlib, socket, sys

    port = int(pathlib.Path("shop/db.port").read_text())
    database = socket.create_connection(("127.0.0.1", port)).makefile("rw")

    def query(*statement):
        print(json.dumps(statement), file=database, flush=True)
        return json.loads(database.readline())

    query("create table if not exists product (name text primary key)")
    for name in sys.argv[1:]:
        query("insert or ignore into product values (?)", [name])
    print("Products:", query("select count(*) from product")[0][0])
  PYTHON
}

job "shop-migrate" {
  type = "batch"

  group "migrate" {
    volume "shop" {
      type   = "host"
      source = "shop"
    }

    task "migrate" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      volume_mount {
        volume      = "shop"
        destination = "/shop"
      }

      config {
        command = "python3"
        args    = concat(["-c", local.program], var.products)
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
