# Removes from the bucket, once a day, what nothing needs.

variable "wick" {
  default = "/usr/bin/wick"
}

variable "user" {
  default = "wick"
}

# Nomad gives a task's secrets to root, in a folder that all may enter. So the task starts as root,
# hands the files to its user, and becomes that. Nomad keeps their owner when it writes them anew.
# The items of nomad/jobs enter the environment only then, so they have no say in what root does.
locals {
  as_user = ["-ec", <<-END
    set -- /bin/sh "$NOMAD_SECRETS_DIR/env" "$@"
    [ "$(id -u)" = 0 ] || exec "$@"
    chown -h "$0" "$NOMAD_SECRETS_DIR"/*
    chown "0:$(id -g "$0")" "$NOMAD_SECRETS_DIR"
    chmod 750 "$NOMAD_SECRETS_DIR"
    export HOME="$(getent passwd "$0" | cut -d: -f6)"
    exec setpriv --reuid "$0" --regid "$(id -g "$0")" --init-groups "$@"
  END
  , var.user, var.wick]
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

      env {
        AWS_SHARED_CREDENTIALS_FILE = "${NOMAD_SECRETS_DIR}/aws-credentials"
        WICK_MASTER_KEY_FILE        = "${NOMAD_SECRETS_DIR}/master-key"
      }

      template {
        destination = "secrets/env"
        change_mode = "noop"
        perms       = "600"
        data        = <<-END
          {{ with nomadVar "nomad/jobs" }}{{ range .Tuples }}
          {{ if not (eq .K "master_key" "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" "AWS_SESSION_TOKEN") }}
          export '{{ printf "%s=%s" .K .V | replaceAll "'" "'\\''" }}'
          {{ end }}{{ end }}{{ end }}
          exec "$@"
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
        command = "/bin/sh"
        args    = concat(local.as_user, ["sweep"])
      }

      resources {
        memory = 2048
      }
    }
  }
}
