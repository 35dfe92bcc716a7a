# Sets meta.wick.usable on each machine, as "wick doctor" finds it. Run it again for new machines.

variable "wick" {
  default = "/usr/bin/wick"
}

variable "user" {
  default = "wick"
}

job "wick-survey" {
  namespace = "wick"
  type      = "sysbatch"

  group "survey" {
    task "survey" {
      driver = "raw_exec"
      user   = var.user

      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        WICK_HOME  = "${NOMAD_TASK_DIR}"
      }

      config {
        command = "/bin/sh"
        args = [
          "-c",
          "\"$0\" doctor && usable=true || usable=false; nomad node meta apply wick.usable=$usable",
          var.wick,
        ]
      }

      resources {
        memory = 256
      }
    }
  }
}
