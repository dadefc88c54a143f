package config

import "slices"

// metadataAgent is the Python program that has no extensions, and serves metadata.
const metadataAgent = "neutron-ovn-metadata-agent"

// OVNAgent is the agent for hosts whose flows are ovn-controller's.
var OVNAgent = &Program{
	Name:     "ovnagent",
	summary:  "Runs extensions, such as the metadata service, on a host of an OVN cloud.",
	replaces: []string{"neutron-ovn-agent"},
	logger:   "neutron.agent.ovn.agent.ovn_neutron_agent",
	table:    ovnAgentTable,
	check:    (*checker).ovnAgent,
}

func ovnAgentTable(c *Config, m machine) []*option {
	extensions, local := "", "tcp:127.0.0.1:6640"
	if m.program == metadataAgent {
		extensions = "metadata"
		local = "unix:/usr/local/var/run/openvswitch/db.sock"
	}
	const renamed = " If the program is started under the name `" + metadataAgent + "`, the default is "
	o := &c.OVS
	return slices.Concat(
		group(defaultGroup, generalOptions(c, m), logOptions(&c.Log),
			agentDownTimeOption(&c.OVN, "The server's option of this name. A heartbeat is answered at a random time within a third of it, and at most 10 s."),
			ignored("One process serves all networks, with no workers and no HAProxy.", "metadata_workers", "metadata_backlog", "metadata_proxy_user", "metadata_proxy_group")),
		group("agent", []*option{
			opt("extensions", list(&c.Agent.Extensions, parseWord), extensions, "The extensions to load, in order."+renamed+"`metadata`.", "default.extensions"),
			opt("extension_timeout", timeout(&c.Agent.ExtensionTimeout), "30", "How long one call of an extension may take before it counts as degraded. Not in Neutron.").needing(withExtensions),
		},
			ignored("The agent runs no commands as root. It needs the privileges itself.", "root_helper", "root_helper_daemon", "use_helper_for_ns_read"),
			ignored("The agent has no child processes to watch.", "check_child_processes_action", "check_child_processes_interval", "kill_scripts_path"),
			ignored("Heartbeats are answers to the server's, and have no pace of their own.", "report_interval", "log_agent_heartbeats"),
		),
		group("ovs", []*option{
			opt("ovsdb_connection", parsed("text", &o.OVSDBConnection, parseOVSDBConnection).orDefault(), local,
				"This host's Open vSwitch database: `tcp:HOST:PORT`, `ssl:HOST:PORT` or `unix:PATH`."+renamed+"`unix:/usr/local/var/run/openvswitch/db.sock`."),
			opt("ssl_key_file", text(&o.SSLKeyFile), "", "The private key for the database.").needing(withSwitchTLS),
			opt("ssl_cert_file", text(&o.SSLCertFile), "", "Its certificate.").needing(withSwitchTLS),
			opt("ssl_ca_cert_file", text(&o.SSLCACertFile), "", "The authority that signed the switch's certificate.").needing(withSwitchTLS),
			opt("ovsdb_connection_timeout", timeout(&o.OVSDBTimeout), "180", "How long a request to that database may take.", "ovsdb_timeout"),
		}, ignored("It turns on the debug log of a Python library; use `debug`.", "ovsdb_debug")),
		group("ovn", ovnOptions(&c.OVN)),
	)
}

// ovnAgent leaves the Northbound database out: whether it is needed depends on the extensions.
func (k *checker) ovnAgent(machine) {
	if _, err := k.OVS.TLS(); err != nil {
		k.fail("ovs", "ovsdb_connection", "%w", err)
	}
	k.ovnDatabase(k.OVN.Southbound)
}
