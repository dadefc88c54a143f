package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/rpc/resource"
)

// Difference is a case in which the Python program does something else with the same files.
// docs/reference/differences.md has those that no file decides, too.
type Difference struct {
	// Option is the one that it follows from, as "[section] name". Message starts with its place and that name.
	Option, Message string
	// Harmless is true if the operator has nothing to decide or check.
	Harmless bool
}

// comparison finds the Differences.
type comparison struct{ *Config }

// assigned returns the operator's assignment to an option of the table or of an extension, or nil.
func (c comparison) assigned(group, name string) *entry {
	if e := c.settings.inForce(key(group, name)); e != nil && e.place != "" {
		return e
	}
	return nil
}

func (c comparison) add(e *entry, option, text string, harmless bool) {
	message := option + ": " + text
	if e != nil {
		message = e.place + ": " + message
	}
	c.Differences = append(c.Differences, Difference{Option: option, Message: message, Harmless: harmless})
}

func (c comparison) differs(group, name, text string) {
	c.add(c.assigned(group, name), label(group, name), text, false)
}

func (c comparison) differsHarmlessly(group, name, text string) {
	c.add(c.assigned(group, name), label(group, name), text, true)
}

// compare fills in Differences, for a program that takes the place of a Python one.
func (c *Config) compare(p *Program) {
	if len(p.replaces) == 0 || c.Standalone.Path != "" {
		return
	}
	k := comparison{c}
	k.syntax()
	k.logName(p)
	k.logContent(p)
	if p == L2Agent {
		k.bus()
		k.switching()
		k.securityGroups()
		k.extensions()
	}
}

func (c comparison) syntax() {
	for _, e := range c.settings.entries {
		if e.owner == nil || e.owner.support == noEffect || e != e.winner {
			continue
		}
		if e.miscased {
			c.add(e, e.owner.String(), "it is read here, but the Python agent ignores it, as it takes only [DEFAULT] in capitals and names in lower case; correct or remove it", false)
		}
		if e.commentBelow {
			c.add(e, e.owner.String(), "the Python agent takes the indented comment below for a part of the value; remove the indent", false)
		}
	}
}

// logName is for whatever collects the log, and finds it by the Python program's name.
func (c comparison) logName(p *Program) {
	l := c.Log
	if slices.Contains(p.replaces, l.Program) || l.Program == metadataAgent {
		return
	}
	remedy := " unless you start the agent by a link named " + p.replaces[0]
	if l.ConfigFile == "" && l.Dir != "" && l.File == "" {
		c.differs(defaultGroup, "log_dir", "the log file is "+l.Program+".log,"+remedy)
	}
	for _, h := range l.Destinations() {
		option := map[LogKind]string{LogToSyslog: "use_syslog", LogToRemoteSyslog: "use_syslog", LogToJournal: "use_journal"}[h.Kind]
		if option != "" {
			c.differs(defaultGroup, c.logOption(option), "messages come from "+l.Program+","+remedy)
		}
	}
}

// logOption returns the option of that name, unless log_config_append takes its place.
func (c comparison) logOption(name string) string {
	if c.Log.ConfigFile != "" {
		return "log_config_append"
	}
	return name
}

func (c comparison) logContent(p *Program) {
	l := c.Log
	if slices.ContainsFunc(l.Destinations(), func(h LogHandler) bool { return h.JSON }) {
		c.differs(defaultGroup, c.logOption("use_json"), "the keys are time, level, msg and the fields, not oslo.log's asctime, levelname and message; adjust what parses them")
	} else {
		for _, name := range []string{"logging_default_format_string", "logging_context_format_string", "logging_debug_format_suffix", "logging_exception_prefix"} {
			if e := c.assigned(defaultGroup, name); e != nil && e.value != "" {
				c.differs(defaultGroup, name, "it is not used: "+oneFormat)
			}
		}
	}
	if l.ConfigFile != "" {
		return
	}
	if l.Path() == "" && !l.UseStderr && !l.UseJournal && !l.UseSyslog {
		c.differsHarmlessly(defaultGroup, "log_file", "with no destination set, the log goes to standard error, not standard output")
	}
	if e := c.assigned(defaultGroup, "default_log_levels"); e != nil && slices.ContainsFunc(items(e.value), func(item string) bool {
		logger, _, _ := strings.Cut(item, "=")
		return isAncestor(logger, p.logger)
	}) {
		c.differs(defaultGroup, "default_log_levels", "its level for the agent's own logger is not used; set debug, or use log_config_append")
	}
	if c.isPositive(defaultGroup, "rate_limit_burst") && c.isPositive(defaultGroup, "rate_limit_interval") {
		c.differs(defaultGroup, "rate_limit_burst", "the log is not held to this rate")
	}
}

func (c comparison) isPositive(group, name string) bool {
	e := c.assigned(group, name)
	if e == nil {
		return false
	}
	n, _ := strconv.Atoi(e.value) // Anything else counts as 0.
	return n > 0
}

// chosen reports whether a file or the query of transport_url sets an option of [oslo_messaging_rabbit].
func (c comparison) chosen(name string) bool {
	return c.assigned(rabbitGroup, name) != nil || c.settings.byKey[key(rabbitGroup, name)].inQuery
}

func (c comparison) bus() {
	r := c.Rabbit
	if r.SSL && r.SSLCAFile != "" && !c.chosen("ssl_enforce_hostname_verification") {
		c.differs(rabbitGroup, "ssl_ca_file", "each broker's certificate must name its host, which the Python agent does not check; "+
			"try --dry-run, and then set ssl_enforce_hostname_verification")
	}
	if r.SSL && r.SSLMinVersion != 0 {
		c.differsHarmlessly(rabbitGroup, "ssl_version", "newer versions are accepted too")
	}
	if r.HeartbeatTimeout == 0 && c.chosen("heartbeat_timeout_threshold") {
		c.differsHarmlessly(rabbitGroup, "heartbeat_timeout_threshold", "0 takes the broker's value, and does not turn heartbeats off")
	}
}

func (c comparison) switching() {
	a := c.Agent
	if c.OVS.IGMPSnooping && (c.assigned("ovs", "igmp_flood") == nil || c.assigned("ovs", "igmp_flood_unregistered") == nil) {
		c.differs("ovs", "igmp_snooping_enable", "Zed's agent floods multicast that nobody has joined, and sends all multicast to the other bridges; "+
			"set igmp_flood and igmp_flood_unregistered to true for that, or to false for the behaviour of later releases")
	}
	if a.TunnelCsum && slices.Contains(a.TunnelTypes, resource.GRE) {
		c.differs("agent", "tunnel_csum", "GRE packets get no checksum, as a host on the kernel datapath drops those that have one")
	}
	if a.ARPResponder && withTunnels.met(c.Config) {
		c.differsHarmlessly("agent", "arp_responder", "gratuitous ARP is flooded, not answered locally")
	}
	if a.L2Population && withTunnels.met(c.Config) {
		c.differsHarmlessly("agent", "l2_population", "an address that is learned on a tunnel outranks the server's entry, until the server next names it")
	}
	if a.DistributedRouting {
		c.differsHarmlessly("agent", "enable_distributed_routing", "routed frames also reach pairs with their own MAC, and gateway ARP stays on the host on VLAN and flat networks too")
	}
	if c.assigned("agent", "root_helper") != nil {
		c.differsHarmlessly("agent", "root_helper", "the agent's own user needs access to the switch; --dry-run tries that")
	}
}

func (c comparison) securityGroups() {
	s := c.SecurityGroup
	if s.Enable && s.Hybrid() {
		c.differs("securitygroup", "firewall_driver", "flows enforce the groups in the place of iptables, also on ports that have no Linux bridge, "+
			"and forged frames are dropped; see docs/features/iptables-hybrid.md")
	}
	if !s.Enable || s.FirewallDriver != "openvswitch" {
		return
	}
	c.differs("securitygroup", "firewall_driver", "stateless groups are stateless, a removed rule stops both directions, and forged frames are dropped; "+
		"see Security groups in docs/reference/differences.md")
	if len(s.PermittedEthertypes) > 0 {
		c.differs("securitygroup", "permitted_ethertypes", "such frames also arrive as unicast from other hosts, and are dropped if their source MAC is not the port's")
	}
}

func (c comparison) extensions() {
	for _, name := range c.Agent.Extensions {
		switch fold(name) {
		case "dhcp":
			c.differs("agent", "extensions", "dhcp answers from an address of [dhcp] server_prefix, serves all ports but network:*, and sends their extra options")
		case "log":
			c.differs("agent", "extensions", "log leaves payloads and rare headers out of its lines, and does not repeat them in the agent's log")
		case "qos":
			if withNetdev.met(c.Config) && c.assigned("ovs", "qos_meter_bandwidth") == nil {
				c.differs("agent", "extensions", "qos limits bandwidth with meters, except on vhost-user ports; set [ovs] qos_meter_bandwidth = false for policing and queues")
			}
		case "metadata_path":
			c.differs("agent", "extensions", "metadata_path needs the Python agent's HAProxy stopped, serves only while the agent runs, and does not answer ARP for DHCP ports")
		case "taas":
			c.differs("agent", "extensions", "taas keeps a watched port's security groups in force; after a takeover, run agentctl resync on the hosts of tap services, and create tap mirrors again")
		case "sfc":
			c.differs("agent", "extensions", "sfc holds functions to port security, and has no IPv6 classifiers, tap_enabled groups or service graphs")
		case "dns_forwarder", "fdb", "local_ip":
		default:
			c.differs("agent", "extensions", "Neutron has no extension "+strconv.Quote(name)+"; take it out before a hand-back, or the Python agent may not start")
		}
	}
}
