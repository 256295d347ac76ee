# Stands in for a database: SQLite behind a TCP port, with a line of JSON for each query and each answer.

locals {
  program = <<-PYTHON
    import json, os, pathlib, socketserver, sqlite3

    database = sqlite3.connect("shop/shop.db", isolation_level=None)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                rows = database.execute(*json.loads(line)).fetchall()
                self.wfile.write(json.dumps(rows).encode() + b"\n")

    port = os.environ["NOMAD_PORT_sql"]
    pathlib.Path("shop/db.port").write_text(port)
    socketserver.TCPServer.allow_reuse_address = True
    socketserver.TCPServer(("127.0.0.1", int(port)), Handler).serve_forever()
  PYTHON
}

job "shop-db" {
  group "db" {
    volume "shop" {
      type   = "host"
      source = "shop"
    }

    update {
      min_healthy_time = "1s"
    }

    network {
      port "sql" {}
    }

    service {
      name     = "shop-db"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = "sql"

      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "db" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      volume_mount {
        volume      = "shop"
        destination = "/shop"
      }

      config {
        command = "python3"
        args    = ["-c", local.program]
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
