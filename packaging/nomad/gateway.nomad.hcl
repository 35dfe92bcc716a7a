# The fleet's front. Put a load balancer or a DNS name before the service "wick-gateway".

variable "wick" {
  default = "/usr/bin/wick"
}

variable "user" {
  default = "wick"
}

variable "count" {
  default = 2
}

variable "datacenters" {
  type    = list(string)
  default = ["*"]
}

variable "options" {
  description = "More for wick gateway, such as --tls-cert and --tls-key."
  type        = list(string)
  default     = []
}

variable "port" {
  default = 3000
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

job "wick-gateway" {
  namespace   = "wick"
  datacenters = var.datacenters

  update {
    max_parallel = 1
    auto_revert  = true
  }

  group "gateway" {
    count          = var.count
    shutdown_delay = "5s" # for a load balancer to notice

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

    service {
      name     = "wick-gateway"
      provider = "nomad"
      port     = "api"

      check {
        type            = "http"
        protocol        = contains(var.options, "--tls-cert") ? "https" : "http"
        tls_skip_verify = true
        path            = "/health"
        interval        = "10s"
        timeout         = "10s"

        check_restart {
          limit = 6
          grace = "1m"
        }
      }
    }

    task "gateway" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "40s"

      meta {
        revision = var.revision
      }

      identity {
        env = true
      }

      env {
        AWS_SHARED_CREDENTIALS_FILE = "${NOMAD_SECRETS_DIR}/aws-credentials"
        NOMAD_ADDR                  = "unix://${NOMAD_SECRETS_DIR}/api.sock"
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
        args    = concat(local.as_user, ["gateway", "--listen", "${NOMAD_ADDR_api}"], var.options)
      }

      resources {
        memory = 2048
      }
    }
  }
}
