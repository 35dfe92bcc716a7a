# Removes from the bucket, once a day, what nothing needs.

variable "wick" {
  default = "/usr/bin/wick"
}

variable "user" {
  default = "wick"
}

job "wick-sweep" {
  namespace = "wick"
  type      = "batch"

  periodic {
    crons            = ["17 1 * * *"]
    prohibit_overlap = true
  }

  group "sweep" {
    task "sweep" {
      driver = "raw_exec"
      user   = var.user

      env {
        WICK_MASTER_KEY_FILE = "${NOMAD_SECRETS_DIR}/master-key"
      }

      template {
        destination = "secrets/env"
        env         = true
        data        = <<-END
          {{ with nomadVar "nomad/jobs" }}{{ range .Tuples }}{{ if ne .K "master_key" }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        END
      }

      template {
        destination = "secrets/master-key"
        perms       = "600"
        data        = "{{ with nomadVar \"nomad/jobs\" }}{{ .master_key }}{{ end }}"
      }

      config {
        command = var.wick
        args    = ["sweep"]
      }

      resources {
        memory = 2048
      }
    }
  }
}
