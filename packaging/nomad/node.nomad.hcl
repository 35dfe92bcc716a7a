# "wick serve" on every machine that has usable KVM.

variable "wick" {
  default = "/usr/bin/wick"
}

variable "user" {
  default = "wick"
}

variable "domain" {
  description = "Under which PORT-ID.DOMAIN leads to the gateways."
  type        = string
}

variable "memory" {
  description = "MiB for each machine's sandboxes."
  type        = number
}

variable "options" {
  description = "More for wick serve."
  type        = list(string)
  default     = ["--pool", "base=4"]
}

variable "home" {
  default = "/var/lib/wick"
}

variable "port" {
  description = "0 lets Nomad choose."
  default     = 3001
}

variable "revision" {
  description = "Change it to restart one at a time, with the present items of nomad/jobs."
  default     = "1"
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

job "wick-node" {
  namespace = "wick"
  type      = "system"

  constraint {
    attribute = "${meta.wick.usable}"
    value     = "true"
  }

  # A node hands its sandboxes to the others before it stops.
  update {
    max_parallel      = 1
    healthy_deadline  = "30m"
    progress_deadline = "1h"
  }

  group "node" {
    network {
      port "api" {
        static = var.port
      }
    }

    restart {
      attempts = 10
      interval = "5m"
      delay    = "2s"
      mode     = "delay"
    }

    # The group's, so that it stays listed while its task restarts.
    service {
      name     = "wick-node"
      provider = "nomad"
      port     = "api"

      check {
        type            = "http"
        protocol        = "https"
        tls_skip_verify = true
        path            = "/health"
        interval        = "10s"
        timeout         = "10s"

        check_restart {
          limit = 6
          grace = "30m" # for the templates that it fetches first
        }
      }
    }

    task "serve" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "30m"

      meta {
        revision = var.revision
      }

      identity {
        env = true
      }

      env {
        AWS_SHARED_CREDENTIALS_FILE = "${NOMAD_SECRETS_DIR}/aws-credentials"
        NOMAD_ADDR                  = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        WICK_HOME                   = var.home
        WICK_MASTER_KEY_FILE        = "${NOMAD_SECRETS_DIR}/master-key"
      }

      # By default a changed template restarts its task, on every machine at once.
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
        args = concat(local.as_user, [
          "serve",
          "--node", "${node.unique.name}",
          "--listen", "${NOMAD_ADDR_api}",
          "--domain", var.domain,
          "--max-memory", "${var.memory}",
        ], var.options)
      }

      # The rest is for the service itself, and for its requests.
      resources {
        memory = var.memory + 1536
      }
    }
  }
}
