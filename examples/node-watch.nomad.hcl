# A system job: one allocation on every node, including nodes that join later.

job "node-watch" {
  type = "system"

  group "watch" {
    task "load" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SHELL
          while :; do
            read -r load rest < /proc/loadavg
            echo "$NODE: load $load"
            sleep 10
          done
        SHELL
        ]
      }

      env {
        NODE = "${node.unique.name}"
      }

      resources {
        cpu    = 10
        memory = 16
      }
    }
  }
}
