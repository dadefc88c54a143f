package config

import (
	"math"
	"slices"
	"time"
)

const rabbitGroup = "oslo_messaging_rabbit"

// firewallDrivers lists the accepted values of firewall_driver: a short name, then its other spellings.
var firewallDrivers = [][]string{
	{"noop", "neutron.agent.firewall.NoopFirewallDriver"},
	{"openvswitch", "neutron.agent.linux.openvswitch_firewall.OVSFirewallDriver", "neutron.agent.linux.openvswitch_firewall.firewall.OVSFirewallDriver",
		"neutron.agent.linux.openvswitch_firewall:OVSFirewallDriver"},
	{hybridDriver, "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver", "neutron.agent.linux.iptables_firewall:OVSHybridIptablesFirewallDriver"},
}

const hybridDriver = "iptables_hybrid"

// table declares the L2 agent's options, tied to the fields of c.
func table(c *Config, m machine) []*option {
	return slices.Concat(
		group(defaultGroup, generalOptions(c, m), allNeeding(withNeutron, busOptions(&c.RPC)), logOptions(&c.Log)),
		group("standalone", []*option{
			opt("path", text(&c.Standalone.Path), "", "A YAML file, or a folder of them, that describes the network. If set, no Neutron server is used."),
		}),
		group("ovs", ovsOptions(&c.OVS), allNeeding(withNeutron, allNeeding(withReports, placementOptions(&c.OVS.ResourceProvider)))),
		group("agent", agentOptions(&c.Agent)),
		group("securitygroup", []*option{
			opt("firewall_driver", firewallDriver(&c.SecurityGroup.FirewallDriver), "", "What enforces [security groups](../features/security-groups.md); `noop` enforces none. Required with Neutron. Without it, a standalone host filters [the ports that list groups](network-file.md#security_groups). The class path is accepted too. Any other driver is refused, unless security groups are off.").needing(withGroupsOrPlug),
			opt("enable_security_group", boolean(&c.SecurityGroup.Enable), "true", "Whether security groups are enforced at all.").needing(withDriver),
			opt("permitted_ethertypes", list(&c.SecurityGroup.PermittedEthertypes, parseEthertype), "", "Further ethertypes that filtered ports may use, such as `0x4008`.").needing(withDriver, withGroups, withoutHybrid),
		}, ignored("This agent uses no ipsets.", "enable_ipset")),
		group("ml2", []*option{
			opt("tunnelled_network_rp_name", word(&c.OVS.ResourceProvider.TunnelledNetworkName), "rp_tunnelled", "The name that stands for tunnel networks in `resource_provider_bandwidths`.").needing(withNeutron, withReports),
		}),
		group(rabbitGroup, allNeeding(withNeutron, rabbitOptions(&c.Rabbit, m))),
	)
}

func generalOptions(c *Config, m machine) []*option {
	return slices.Concat([]*option{
		opt("host", word(&c.Host), m.hostname, "This host's name, as ports are bound to it.").shownAs("the host name"),
		opt("state_path", text(&c.StatePath).orDefault(), "/var/lib/neutron", "The folder for the agent's control socket and its saved state."),
	},
		ignored("The agent has no pools of connections or threads.", "rpc_conn_pool_size", "conn_pool_min_size", "conn_pool_ttl", "executor_thread_pool_size", "rpc_thread_pool_size"),
		ignored("The agent keeps the process name that it was started with.", "setproctitle"),
		ignored("They open a Python prompt.", "backdoor_port", "backdoor_socket"),
		ignored("Use `--check-config` to list the options.", "log_options"),
		ignored("Neutron has dropped it too.", "verbose"),
		ignored("Nothing waits that long at shutdown.", "graceful_shutdown_timeout"),
		[]*option{refuseSet("config_source", "Options are not fetched from remote sources; put them in a file.")},
	)
}

// busOptions are those of [DEFAULT] for a program that uses the message bus.
func busOptions(r *RPC) []*option {
	url := opt("transport_url", transportURL(&r.TransportURL), "rabbit://", "The brokers: `rabbit://user:password@host:port,.../vhost`. A query such as `?ssl=1` overrides `[oslo_messaging_rabbit]`. Other schemes are refused.")
	url.secret = true
	return []*option{
		url,
		opt("control_exchange", word(&r.ControlExchange), "neutron", "The topic exchange; the same as the server's."),
		opt("rpc_response_timeout", timeout(&r.ResponseTimeout), "60", "How long a call waits for the server at first."),
		opt("rpc_response_max_timeout", timeout(&r.ResponseMaxTimeout), "600", "What that wait can grow to after timeouts."),
		opt("rpc_resources_processing_step", integer(&r.ResourcesProcessingStep, 1, math.MaxInt), "20", "The number of ports in one status call."),
		opt("rpc_ping_enabled", boolean(&r.PingEnabled), "false", "Answer `oslo_rpc_server_ping`."),
	}
}

func logOptions(l *Log) []*option {
	return slices.Concat([]*option{
		opt("log_config_append", text(&l.ConfigFile), "", "[A file of Python's logging](#a-file-of-pythons-logging), which takes the place of the options from `debug` to `max_logfile_size_mb`.", "log_config", "log-config"),
	}, allNeeding(withoutLogConfig, []*option{
		opt("debug", boolean(&l.Debug), "false", "Log debug messages too."),
		opt("log_file", text(&l.File), "", "The log file; a relative name is taken from `log_dir`.", "logfile"),
		opt("log_dir", text(&l.Dir), "", "The folder of the log file, which without `log_file` is named after the program.", "logdir"),
		opt("use_stderr", boolean(&l.UseStderr), "false", "Log to standard error as well. It is used anyway when nothing else is."),
		opt("use_json", boolean(&l.UseJSON), "false", "Write each message as a JSON object."),
		opt("use_syslog", boolean(&l.UseSyslog), "false", "Log to syslog."),
		opt("syslog_log_facility", parsed("name", &l.SyslogFacility, parseFacility).orDefault(), "LOG_USER", "The facility for syslog and the journal.").needing(withSystemLog),
		opt("use_journal", boolean(&l.UseJournal), "false", "Log to the systemd journal, with fields."),
		opt("log_date_format", parsed("text", &l.DateFormat, parseDateFormat).orDefault(), "%Y-%m-%d %H:%M:%S", "The time in text logs, for strftime. Milliseconds follow it.").needing(withTextLog),
		opt("watch_log_file", boolean(&l.Rotation.Watch), "false", "Open the log file again when it is moved away. As in oslo.log, this also happens whenever `log_rotation_type` is `none`.").needing(withLogFile, withRotation),
		opt("log_rotation_type", choice(&l.Rotation.Type, "none", "size", "interval"), "none", "When the agent itself rotates the log file.").needing(withLogFile),
		opt("log_rotate_interval", integer(&l.Rotation.Interval, 0, math.MaxInt), "1", "The number of units between rotations; for `weekday` the day, with 0 for Monday.").needing(withLogFile, withTimeRotation),
		opt("log_rotate_interval_type", choice(&l.Rotation.IntervalType, "seconds", "minutes", "hours", "days", "weekday", "midnight"), "days", "The unit of that interval.").needing(withLogFile, withTimeRotation),
		opt("max_logfile_count", integer(&l.Rotation.MaxFiles, 0, math.MaxInt), "30", "The number of rotated files to keep. With 0, none is removed and size does not rotate.").needing(withLogFile, withRotation),
		opt("max_logfile_size_mb", integer(&l.MaxFileSizeMB, 0, math.MaxInt>>20), "200", "The size in MiB at which the file is rotated; 0 for never.").needing(withLogFile, withSizeRotation),
	}), []*option{
		refuseOn("publish_errors", "Errors are not sent as notifications; turn it off and collect the log."),
		refuseOn("use_eventlog", "The event log exists only on Windows; turn it off."),
	},
		ignored("They shape Python's log records. Messages here have one format, with fields.", "logging_context_format_string", "logging_default_format_string",
			"logging_debug_format_suffix", "logging_exception_prefix", "logging_user_identity_format", "instance_format", "instance_uuid_format", "log_color"),
		ignored("They concern Python modules.", "default_log_levels", "fatal_deprecations"),
		ignored("The agent itself bounds the messages that guests can cause, and the journal and syslog have rate limits of their own.", "rate_limit_interval", "rate_limit_burst", "rate_limit_except_level"),
	)
}

func ovsOptions(o *OVS) []*option {
	return slices.Concat([]*option{
		opt("integration_bridge", device(&o.IntegrationBridge), "br-int", "The bridge that guests are plugged into.", "ovs_integration_bridge"),
		opt("tunnel_bridge", device(&o.TunnelBridge), "br-tun", "The bridge that holds the tunnels.").needing(withTunnels),
		opt("int_peer_patch_port", device(&o.IntPeerPatchPort), "patch-tun", "The integration bridge's port to the tunnel bridge.").needing(withTunnels),
		opt("tun_peer_patch_port", device(&o.TunPeerPatchPort), "patch-int", "The tunnel bridge's port to the integration bridge.").needing(withTunnels),
		opt("local_ip", address(&o.LocalIP), "", "This host's tunnel endpoint. Required with `tunnel_types`.").needing(withEndpoint),
		opt("bridge_mappings", parsed("list", &o.BridgeMappings, parseMappings), "", "`physical_network:bridge` for each flat or VLAN network. The bridges must exist."),
		opt("datapath_type", choice(&o.DatapathType, "system", "netdev", "dummy"), "system", "The datapath of the agent's bridges. `dummy` is for a switch started with `--enable-dummy`."),
		opt("vhostuser_socket_dir", text(&o.VhostUserSocketDir), "/var/run/openvswitch", "The folder of vhost-user sockets, as reported to the server.").needing(withNeutron, withReports, withNetdev),
		opt("bridge_mac_table_size", macTableSize(&o.BridgeMACTableSize), "50000", "The number of addresses that a bridge may learn, within [further limits](../design/pipeline.md#switching). As in Open vSwitch, it is brought within 10 to 1,000,000."),
		opt("trunk_enabled", boolean(&o.TrunkEnabled), "true", "Wire [trunks](../features/trunks.md).").needing(withNeutron),
		opt("igmp_snooping_enable", boolean(&o.IGMPSnooping), "false", "Snoop IGMP on the integration bridge.").needing(withoutHybridRules),
		opt("igmp_flood", boolean(&o.IGMPFlood), "false", "Send all multicast to the other bridges.").needing(withSnooping, withUplink),
		opt("igmp_flood_reports", boolean(&o.IGMPFloodReports), "true", "Send membership reports to the other bridges.").needing(withSnooping, withUplink),
		opt("igmp_flood_unregistered", boolean(&o.IGMPFloodUnregistered), "false", "Flood multicast that nobody has joined.").needing(withSnooping),
		opt("ovsdb_connection", parsed("text", &o.OVSDBConnection, parseOVSDBConnection).orDefault(), "tcp:127.0.0.1:6640", "`tcp:HOST:PORT`, `ssl:HOST:PORT` or `unix:PATH`. A standalone agent defaults to `unix:$OVS_RUNDIR/db.sock`."),
		opt("ssl_key_file", text(&o.SSLKeyFile), "", "The private key for the database.").needing(withSwitchTLS),
		opt("ssl_cert_file", text(&o.SSLCertFile), "", "Its certificate.").needing(withSwitchTLS),
		opt("ssl_ca_cert_file", text(&o.SSLCACertFile), "", "The authority that signed the switch's certificate. As in Open vSwitch, the name in it is not checked.").needing(withSwitchTLS),
		opt("ovsdb_timeout", timeout(&o.OVSDBTimeout), "10", "How long a database request may take."),
		opt("of_listen_address", address(&o.OFListenAddress), "127.0.0.1", "Where the agent listens for the switch's OpenFlow connections.").needing(withNeutron),
		opt("of_listen_port", port(&o.OFListenPort), "6633", "The port for those connections.").needing(withNeutron),
		opt("of_connect_timeout", timeout(&o.OFConnectTimeout), "300", "How long to wait for a bridge to connect."),
		opt("of_request_timeout", timeout(&o.OFRequestTimeout), "300", "How long an OpenFlow request may take."),
		opt("of_inactivity_probe", period(&o.OFInactivityProbe), "10", "The time between probes of an OpenFlow connection; 0 for none."),
	},
		ignored("It turns on the debug log of a Python library; use `debug`.", "ovsdb_debug"),
		ignored("Flows always go out in atomic bundles.", "openflow_processed_per_port"),
		ignored("Neutron has dropped it too; `tunnel_types` decides.", "enable_tunneling"),
		ignored("The database is always reached natively, and so is OpenFlow.", "ovsdb_interface", "of_interface"),
		[]*option{refuseOn("use_veth_interconnection", "Bridges are linked by patch ports; turn it off.")},
	)
}

func placementOptions(p *ResourceProvider) []*option {
	const prefix, inventory = "resource_provider_", "allocation_ratio:1.0,min_unit:1,step_size:1,reserved:0"
	return []*option{
		opt(prefix+"bandwidths", parsed("list", &p.Bandwidths, parseDirections), "", "`bridge:egress:ingress` in kbit/s, for Placement."),
		opt(prefix+"hypervisors", parsed("list", &p.Hypervisors, parseHypervisors), "", "`bridge:hypervisor`, where that is not the default hypervisor."),
		opt(prefix+"default_hypervisor", word(&p.defaultHypervisor), "", "The hypervisor's name in Placement.").shownAs("the canonical host name"),
		opt(prefix+"inventory_defaults", parsed("list", &p.InventoryDefaults, parseInventory), inventory, "The fields of bandwidth inventories."),
		opt(prefix+"packet_processing_with_direction", parsed("list", &p.PacketProcessingWithDirection, parseDirections), "", "`hypervisor:egress:ingress` in kpps. An empty name stands for `host`."),
		opt(prefix+"packet_processing_without_direction", parsed("list", &p.PacketProcessingWithoutDirection, parseAnyDirection), "", "`hypervisor:rate` in kpps, instead of the option above."),
		opt(prefix+"packet_processing_inventory_defaults", parsed("list", &p.PacketProcessingInventoryDefaults, parseInventory), inventory, "The fields of packet rate inventories."),
	}
}

func agentOptions(a *Agent) []*option {
	return slices.Concat([]*option{
		opt("tunnel_types", list(&a.TunnelTypes, parseTunnelType), "", "Any of `vxlan`, `gre` and `geneve`."),
		opt("vxlan_udp_port", port(&a.VXLANUDPPort), "4789", "The UDP port of VXLAN tunnels.").needing(withVXLAN),
		opt("l2_population", boolean(&a.L2Population), "false", "Build tunnels and forwarding entries from the known places of ports, instead of a full mesh.").needing(withTunnels),
		opt("arp_responder", boolean(&a.ARPResponder), "false", "Answer ARP for other hosts' ports locally.").needing(withTunnels, withRemotes),
		opt("dont_fragment", boolean(&a.DontFragment), "true", "Set the DF bit on tunnel packets.").needing(withTunnels),
		opt("tunnel_csum", boolean(&a.TunnelCsum), "false", "Put checksums on VXLAN and Geneve packets. GRE gets none, as a host on the kernel datapath drops such packets.").needing(withUDPTunnels),
		opt("dscp", parsed("integer", &a.DSCP, parseDSCP), "", "The DSCP mark of tunnel packets, from 0 to 63.").needing(withTunnels, withOwnDSCP),
		opt("dscp_inherit", boolean(&a.DSCPInherit), "false", "Copy the inner packet's mark instead.").needing(withTunnels),
		opt("explicitly_egress_direct", boolean(&a.ExplicitlyEgressDirect), "false", "Send local ports' unicast for an unknown address out of the host only, and not to the ports without port security too.").needing(withUplink),
		opt("drop_flows_on_start", boolean(&a.DropFlowsOnStart), "false", "Delete all flows at start, which interrupts traffic."),
		opt("delete_foreign_flows", boolean(&a.DeleteForeignFlows), "false", "Delete flows that others add to the agent's bridges, instead of reporting them. Not in Neutron."),
		opt("extensions", list(&a.Extensions, parseWord), "", "The extensions to load, in order of rank."),
		opt("required_extensions", list(&a.RequiredExtensions, parseWord), "", "Those of them that must have handled a new port before it opens, even if they [only add a service](../extending/go.md#isolation). All others must anyway. Not in Neutron."),
		opt("optional_extensions", list(&a.OptionalExtensions, parseWord), "", "Those of `extensions` without which a new port opens, if they fail or miss their deadline. Not in Neutron."),
		opt("external_extensions", list(&a.ExternalExtensions, parseWord), "", "Those of `extensions` that are [programs of their own](../extending/external.md). Experimental. Not in Neutron."),
		opt("extension_timeout", duration(&a.ExtensionTimeout, time.Millisecond, shortest), "2", "The deadline of an extension's callback, and so how long a port waits for an optional one. Not in Neutron.").needing(withExtensions),
		opt("l2pop_grace_period", seconds(&a.L2PopGracePeriod), "30", "How long after a start the l2population entries found on the switch are kept unconfirmed. Not in Neutron.").needing(withNeutron, withTunnels, withL2Pop),
		opt("polling_interval", pace(&a.PollingInterval), "2", "The pace of the safety net, at most ten times a second. Events are handled at once."),
		opt("report_interval", duration(&a.ReportInterval, 0, shortest), "30", "The time between state reports to the server; 0 sends none.").needing(withNeutron),
		opt("full_sync_interval", period(&a.FullSyncInterval), "3600", "The mean time between full pulls from the server, which make up for news that a dying server never sent; 0 makes none. Not in Neutron.").needing(withNeutron),
		opt("saved_state_max_age", period(&a.SavedStateMaxAge), "604800", "How old the [saved state](../features/saved-state.md) may be at a start; 0 saves none. Not in Neutron."),
		opt("log_agent_heartbeats", boolean(&a.LogAgentHeartbeats), "false", "Ask the server to log each state report.").needing(withNeutron, withReports),
		opt("quitting_rpc_timeout", seconds(&a.QuittingRPCTimeout), "10", "How long calls to the server may still take after SIGTERM; 0 leaves them `rpc_response_timeout`.").needing(withNeutron),
		opt("enable_distributed_routing", boolean(&a.DistributedRouting), "false", "Wire [distributed routers](../features/routers.md). With tunnels it needs `l2_population`, and turns `arp_responder` on.").needing(withNeutron),
		refuseOn("baremetal_smartnic", "Smart NIC ports are not supported; keep the Python agent on this host."),
	},
		ignored("The agent always follows the database over its own connection.", "minimize_polling", "ovsdb_monitor_respawn_interval"),
		ignored("The agent does not run commands as root. Its own user needs access to the switch.", "root_helper", "root_helper_daemon", "use_helper_for_ns_read"),
		ignored("Bridges are linked by patch ports, which have no MTU.", "veth_mtu"),
		ignored("Only the iptables drivers use them.", "comment_iptables_rules", "debug_iptables_rules", "use_random_fully"),
		ignored("The agent has no child processes to watch.", "check_child_processes_action", "check_child_processes_interval", "kill_scripts_path"),
		ignored("Neutron has dropped it too; each port's port security decides.", "prevent_arp_spoofing"),
		ignored("Only the DHCP and L3 agents report it.", "availability_zone"),
	)
}

func rabbitOptions(r *Rabbit, m machine) []*option {
	return slices.Concat([]*option{
		opt("ssl", boolean(&r.SSL), "false", "Reach the brokers over TLS.", "rabbit_use_ssl"),
		opt("ssl_version", parsed("name", &r.SSLMinVersion, parseTLSVersion), "", "The oldest version to accept: `TLSv1`, `TLSv1_1`, `TLSv1_2` or `TLSv1_3`.", "kombu_ssl_version").shownAs("TLS 1.2").needing(withBrokerTLS),
		opt("ssl_key_file", text(&r.SSLKeyFile), "", "The key of the client certificate.", "kombu_ssl_keyfile").needing(withBrokerTLS),
		opt("ssl_cert_file", text(&r.SSLCertFile), "", "The client certificate.", "kombu_ssl_certfile").needing(withBrokerTLS),
		opt("ssl_ca_file", text(&r.SSLCAFile), "", "The authority that signed the brokers' certificates. Without it they are not checked.", "kombu_ssl_ca_certs").needing(withBrokerTLS),
		opt("ssl_enforce_hostname_verification", boolean(&r.SSLEnforceHostnameVerification), "true", "Check [the broker's name](#the-brokers-certificate) too. oslo.messaging's default is false.").needing(withBrokerTLS, withBrokerCA),
		refuseOn("ssl_enforce_fips_mode", "It switches OpenSSL, which is not used; turn it off and start the agent with GODEBUG=fips140=on."),
		opt("rabbit_login_method", choice(&r.LoginMethod, "AMQPLAIN", "PLAIN", "EXTERNAL"), "AMQPLAIN", "The SASL mechanism. `RABBIT-CR-DEMO` is refused.", "default.rabbit_login_method"),
		opt("heartbeat_timeout_threshold", period(&r.HeartbeatTimeout), "60", "The silence after which a broker counts as lost; 0 takes the value that the broker proposes."),
		opt("kombu_failover_strategy", choice(&r.FailoverStrategy, "round-robin", "shuffle"), "round-robin", "How the next broker is chosen."),
		opt("kombu_reconnect_delay", seconds(&r.ReconnectDelay), "1.0", "The pause after a connection is lost.", "default.kombu_reconnect_delay"),
		opt("kombu_reconnect_splay", seconds(&r.ReconnectSplay), "0", "The most that is added to that pause at random."),
		opt("rabbit_retry_interval", seconds(&r.RetryInterval), "1", "The first pause between attempts to connect."),
		opt("rabbit_retry_backoff", seconds(&r.RetryBackoff), "2", "What each failure adds to it.", "default.rabbit_retry_backoff"),
		opt("rabbit_interval_max", timeout(&r.IntervalMax), "30", "The longest such pause."),
		opt("kombu_missing_consumer_retry_timeout", seconds(&r.MissingConsumerRetryTimeout), "60", "How long to try a reply whose queue is gone.", "kombu_reconnect_timeout"),
		opt("rabbit_qos_prefetch_count", integer(&r.PrefetchCount, 0, math.MaxUint16), "0", "The limit on unacknowledged messages; 0 leaves it to the agent."),
		opt("enable_cancel_on_failover", boolean(&r.CancelOnFailover), "false", "Have the broker cancel consumers when a mirrored queue fails over."),
		opt("amqp_durable_queues", boolean(&r.DurableQueues), "false", "Declare durable queues. This and the options below must match the rest of the cloud."),
		opt("amqp_auto_delete", boolean(&r.AutoDelete), "false", "Declare queues that go with their last consumer.", "default.amqp_auto_delete"),
		opt("rabbit_ha_queues", boolean(&r.HAQueues), "false", "Ask for mirrored queues.", "default.rabbit_ha_queues"),
		opt("rabbit_transient_queues_ttl", period(&r.TransientQueuesTTL), "1800", "How long unused reply and fanout queues last; 0 for no expiry."),
		opt("rabbit_quorum_queue", boolean(&r.QuorumQueue), "false", "Declare topic queues as quorum queues."),
		opt("rabbit_transient_quorum_queue", boolean(&r.TransientQuorumQueue), "false", "Declare reply and fanout queues so too."),
		opt("rabbit_quorum_delivery_limit", integer(&r.QuorumDeliveryLimit, 0, math.MaxInt), "0", "The limit on redeliveries; 0 for none.").needing(withQuorum),
		opt("rabbit_quorum_max_memory_length", integer(&r.QuorumMaxMemoryLength, 0, math.MaxInt), "0", "The limit on a quorum queue's messages in memory; 0 for none.", "rabbit_quroum_max_memory_length").needing(withQuorum),
		opt("rabbit_quorum_max_memory_bytes", integer(&r.QuorumMaxMemoryBytes, 0, math.MaxInt), "0", "The same in bytes.", "rabbit_quroum_max_memory_bytes").needing(withQuorum),
		opt("rabbit_stream_fanout", boolean(&r.StreamFanout), "false", "Read fanouts from streams. It needs transient quorum queues and a prefetch count."),
		opt("use_queue_manager", boolean(&r.UseQueueManager), "false", "Give reply and fanout queues names that outlast a restart."),
		opt("hostname", word(&r.Hostname), m.hostname, "The host's part of those names.").shownAs("the host name").needing(withManager),
		opt("processname", text(&r.ProcessName).orDefault(), m.program, "The program's part of those names.").shownAs("the program's name").needing(withManager),
		refuseSet("kombu_compression", "Compressed messages are not supported; unset it here and on the server."),
	},
		ignored("The AMQP client sets its own pace from `heartbeat_timeout_threshold`.", "heartbeat_rate"),
		ignored("Heartbeats never wait for other work.", "heartbeat_in_pthread"),
		ignored("oslo.messaging ignores this misspelling too. Set `rabbit_quorum_queue` only together with the rest of the cloud.", "rabbit_quorum_queues"),
		ignored("Replies are always sent as mandatory.", "direct_mandatory_flag"),
		ignored("The agent has no pool of connections.", "rpc_conn_pool_size", "conn_pool_min_size", "conn_pool_ttl"),
	)
}
