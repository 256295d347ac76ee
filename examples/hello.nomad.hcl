# corral run examples/hello.nomad.hcl --wait --var name=Ada

variable "name" {
  type        = string
  default     = "world"
  description = "Whom to greet."
}

job "hello" {
  type = "batch"

  group "greeter" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"Hello, $NAME, from $NODE!\""]
      }

      env {
        NAME = var.name
        NODE = "${node.unique.name}"
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
