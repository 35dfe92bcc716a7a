/* The `wick` command, and the order in which its help lists the subcommands. */
#include "cli/commands.h"
#include "cli/dispatch.h"

#define OF_THE_SERVICE(command, text) \
	(&(const struct subcommand){  \
		.name = (command), .summary = (text), .program = "wick-service" })
#define OF_SSH(command, text) \
	(&(const struct subcommand){ .name = (command), .summary = (text), .program = "wick-ssh" })

static const struct subcommand *const subcommands[] = {
	&run_command,
	&create_command,
	&exec_subcommand,
	&ps_command,
	&logs_command,
	&attach_command,
	&cp_command,
	OF_SSH("ssh", "run ssh against a sandbox"),
	OF_SSH("ssh-config", "print settings for ssh, scp, sftp, rsync and editors"),
	OF_SSH("ssh-proxy", "serve SSH on the standard streams, for those settings"),
	&sync_command,
	&diff_command,
	&apply_command,
	&undo_command,
	&ls_command,
	&pause_command,
	&resume_command,
	&snapshot_command,
	&fork_command,
	&rm_command,
	&allow_command,
	&publish_command,
	&audit_command,
	&audit_limit_command,
	&volume_create_command,
	&volume_ls_command,
	&volume_inspect_command,
	&volume_rm_command,
	&image_import_command,
	&image_ls_command,
	&image_rm_command,
	&template_build_command,
	&template_ls_command,
	&template_rm_command,
	OF_THE_SERVICE("template push", "give a fleet's nodes a template"),
	OF_THE_SERVICE("serve", "serve sandboxes to E2B's SDKs"),
	OF_THE_SERVICE("mcp", "give an MCP client a sandbox"),
	OF_THE_SERVICE("key add", "make an API key for the service"),
	OF_THE_SERVICE("key ls", "list the API keys"),
	OF_THE_SERVICE("key rm", "revoke an API key"),
	OF_THE_SERVICE("quota", "limit a tenant of the service"),
	OF_THE_SERVICE("usage", "export what each tenant has used"),
	OF_THE_SERVICE("gateway", "serve the same API for a fleet of nodes"),
	OF_THE_SERVICE("sweep", "remove what nothing needs from a fleet's bucket"),
	&df_command,
	&prune_command,
	&emulate_command,
	&doctor_command,
	NULL,
};

int main(int argc, char **argv)
{
	return dispatch_main(subcommands, argc, argv);
}
