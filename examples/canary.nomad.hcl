# An HTTP service that tries each new release on one canary first.
#
#   corral run examples/canary.nomad.hcl --wait
#   corral run examples/canary.nomad.hcl --wait --var release=two
#   corral services shop
#   corral promote shop --wait
#   corral run examples/canary.nomad.hcl --wait --var release=broken   # Fails its check, and is reverted.

variable "release" {
  type    = string
  default = "one"
}

locals {
  server = <<-PYTHON
    import os
    from http.server import BaseHTTPRequestHandler
    from socketserver import ThreadingTCPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(500 if os.environ["RELEASE"] == "broken" else 200)
            self.end_headers()
            self.wfile.write(f"Release {os.environ['RELEASE']}\n".encode())

    ThreadingTCPServer.allow_reuse_address = True
    ThreadingTCPServer.daemon_threads = True
    ThreadingTCPServer(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), Handler).serve_forever()
  PYTHON
}

job "shop" {
  group "web" {
    count = 2

    update {
      canary            = 1
      auto_revert       = true
      min_healthy_time  = "1s"
      healthy_deadline  = "20s"
      progress_deadline = "25s"
    }

    network {
      port "http" {}
    }

    service {
      name        = "shop"
      provider    = "nomad"
      address     = "127.0.0.1"
      port        = "http"
      tags        = ["live"]
      canary_tags = ["canary"]

      check {
        name     = "front-page"
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "server" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      env {
        RELEASE = var.release
      }

      config {
        command = "python3"
        args    = ["-c", local.server]
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
