# An HTTP service on a port that the scheduler picks. `corral logs web` shows its address.

variable "count" {
  type    = number
  default = 1
}

locals {
  server = <<-PYTHON
    import os
    from http.server import BaseHTTPRequestHandler
    from socketserver import ThreadingTCPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"Hello from {os.environ['NOMAD_ALLOC_NAME']}\n".encode())

    ThreadingTCPServer.allow_reuse_address = True
    ThreadingTCPServer.daemon_threads = True
    server = ThreadingTCPServer(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), Handler)
    print("Listening on http://%s:%d" % server.server_address, flush=True)
    server.serve_forever()
  PYTHON
}

job "web" {
  group "web" {
    count = var.count

    network {
      port "http" {}
    }

    task "server" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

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
