# Asks for 64 TiB of memory, so it waits. `corral why too-big` says how far the nearest node falls short.
# It starts by itself once a node with room joins. This agent claims to have it, and runs the task, which only prints:
#   corral agent --data-dir big-node --name big --raw-exec --memory 70000000

job "too-big" {
  type = "batch"

  group "model" {
    task "train" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo There was room after all."]
      }

      resources {
        cpu    = 100
        memory = 64 * 1024 * 1024
      }
    }
  }
}
