# Lists the products over HTTP. It reads its settings only when it starts, so the stack restarts it when they change.

locals {
  program = <<-PYTHON
    import http.server, json, os, pathlib, socket, socketserver

    greeting = json.loads(pathlib.Path("shop/api.json").read_text())["greeting"]
    password = os.environ["DB_PASSWORD"]  # A real database would ask for it.

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            port = int(pathlib.Path("shop/db.port").read_text())
            with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rw") as database:
                print(json.dumps(["select name from product order by name"]), file=database, flush=True)
                products = ", ".join(name for (name,) in json.loads(database.readline()))
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{greeting}! We sell: {products}\n".encode())

    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), Handler).serve_forever()
  PYTHON
}

job "shop-api" {
  group "api" {
    volume "shop" {
      type   = "host"
      source = "shop"
    }

    update {
      min_healthy_time = "1s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "shop-api"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "api" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      volume_mount {
        volume      = "shop"
        destination = "/shop"
      }

      template {
        destination = "secrets/env"
        env         = true
        change_mode = "noop"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/shop-api" }}DB_PASSWORD={{ .password | toJSON }}{{ end }}
        EOT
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
