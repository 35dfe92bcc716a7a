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
        AWS_SHARED_CREDENTIALS_FILE = "${NOMAD_SECRETS_DIR}/aws-credentials"
        WICK_MASTER_KEY_FILE        = "${NOMAD_SECRETS_DIR}/master-key"
      }

      template {
        destination = "secrets/env"
        change_mode = "noop"
        env         = true
        data        = <<-END
          {{ with nomadVar "nomad/jobs" }}{{ range .Tuples }}
          {{ if not (eq .K "master_key" "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_SESSION_TOKEN") }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        END
      }

      # Wick reads this again while it runs.
      template {
        destination = "secrets/aws-credentials"
        change_mode = "noop"
        perms       = "600"
        data        = <<-END
          [default]
          {{ with nomadVar "nomad/jobs" }}{{ range .Tuples }}
          {{ if eq .K "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_SESSION_TOKEN" }}
          {{ .K | toLower }} = {{ .V }}
          {{ end }}{{ end }}{{ end }}
        END
      }

      template {
        destination = "secrets/master-key"
        change_mode = "noop"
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
