package config

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/rpc/resource"
)

// A need is something without which an option does nothing.
type need struct {
	// what completes the sentence "It needs ...".
	what string
	met  func(*Config) bool
}

var (
	withNeutron = need{"Neutron", func(c *Config) bool { return c.Standalone.Path == "" }}
	withBroker  = need{"`transport_url`", func(c *Config) bool { return c.RPC.HasBroker() }}
	withReports = need{"`report_interval` above 0", func(c *Config) bool { return c.Agent.ReportInterval > 0 }}

	withTunnels    = need{"`tunnel_types`", func(c *Config) bool { return len(c.Agent.TunnelTypes) > 0 }}
	withVXLAN      = need{"`vxlan` in `tunnel_types`", func(c *Config) bool { return slices.Contains(c.Agent.TunnelTypes, resource.VXLAN) }}
	withUDPTunnels = need{"`vxlan` or `geneve` in `tunnel_types`", func(c *Config) bool {
		return withVXLAN.met(c) || slices.Contains(c.Agent.TunnelTypes, resource.Geneve)
	}}
	// A host with no tunnels still tells the server its address.
	withEndpoint = need{"`tunnel_types` or Neutron", func(c *Config) bool { return withTunnels.met(c) || withNeutron.met(c) }}
	withL2Pop    = need{"`l2_population`", func(c *Config) bool { return c.Agent.L2Population }}
	withRemotes  = need{"`l2_population` or `[standalone] path`", func(c *Config) bool { return withL2Pop.met(c) || !withNeutron.met(c) }}
	withOwnDSCP  = need{"`dscp_inherit` off", func(c *Config) bool { return !c.Agent.DSCPInherit }}
	withUplink   = need{"`tunnel_types` or `bridge_mappings`", func(c *Config) bool { return withTunnels.met(c) || len(c.OVS.BridgeMappings) > 0 }}
	withSnooping = need{"`igmp_snooping_enable`", func(c *Config) bool { return c.OVS.IGMPSnooping }}
	withNetdev   = need{"`datapath_type = netdev`", func(c *Config) bool { return c.OVS.DatapathType == "netdev" }}

	withDriver    = need{"a `firewall_driver` other than `noop`", func(c *Config) bool { return c.SecurityGroup.FirewallDriver != "noop" }}
	withGroups    = need{"`enable_security_group`", func(c *Config) bool { return c.SecurityGroup.Enable }}
	withoutHybrid = need{"a `firewall_driver` other than `" + hybridDriver + "`", func(c *Config) bool { return !c.SecurityGroup.Hybrid() }}
	// With security groups off, the hybrid driver filters no multicast.
	withoutHybridRules = need{withoutHybrid.what, func(c *Config) bool { return withoutHybrid.met(c) || !withGroups.met(c) }}
	// The hybrid driver also decides how Nova plugs guests in.
	withGroupsOrPlug = need{withGroups.what, func(c *Config) bool { return withGroups.met(c) || c.SecurityGroup.Hybrid() }}

	withExtensions = need{"`extensions`", func(c *Config) bool { return len(c.Agent.Extensions) > 0 }}
	withSwitchTLS  = need{"an `ssl:` connection", func(c *Config) bool { return strings.HasPrefix(c.OVS.OVSDBConnection, "ssl:") }}

	withBrokerTLS = need{"`ssl`", func(c *Config) bool { return c.Rabbit.SSL }}
	withBrokerCA  = need{"`ssl_ca_file`", func(c *Config) bool { return c.Rabbit.SSLCAFile != "" }}
	withQuorum    = need{"quorum queues", func(c *Config) bool { return c.Rabbit.QuorumQueue || c.Rabbit.TransientQuorumQueue }}
	withManager   = need{"`use_queue_manager`", func(c *Config) bool { return c.Rabbit.UseQueueManager }}

	withoutLogConfig = need{"`log_config_append` unset", func(c *Config) bool { return c.Log.ConfigFile == "" }}
	withLogFile      = need{"`log_file` or `log_dir`", func(c *Config) bool { return c.Log.Path() != "" }}
	withTextLog      = need{"`use_json` off", func(c *Config) bool { return !c.Log.UseJSON }}
	withSystemLog    = need{"`use_syslog` or `use_journal`", func(c *Config) bool { return c.Log.UseSyslog || c.Log.UseJournal }}
	withRotation     = need{"`log_rotation_type`", func(c *Config) bool { return c.Log.Rotation.Type != "none" }}
	withTimeRotation = need{"`log_rotation_type = interval`", func(c *Config) bool { return c.Log.Rotation.Type == "interval" }}
	withSizeRotation = need{"`log_rotation_type = size`", func(c *Config) bool { return c.Log.Rotation.Type == "size" }}

	withListener = need{"`listen`", func(c *Config) bool { return c.Monitoring.Listen.IsValid() }}
	withAuthURL  = need{"`[nova] auth_url`", func(c *Config) bool { return c.Nova.AuthURL != "" }}
	withNotify   = need{"`notify_nova_on_port_status_changes`", func(c *Config) bool { return c.Nova.Notify }}
	withPassword = need{"a password's `auth_type`", func(c *Config) bool { return c.Nova.authType != applicationCredential }}
	withSecret   = need{"`auth_type = " + applicationCredential + "`", func(c *Config) bool { return !withPassword.met(c) }}
)

func (o *option) needing(needs ...need) *option {
	o.needs = append(o.needs, needs...)
	return o
}

// allNeeding gives a whole part of the table a need, which comes before the options' own.
func allNeeding(n need, options []*option) []*option {
	for _, o := range options {
		o.sharedNeeds = slices.Insert(o.sharedNeeds, 0, n)
	}
	return options
}

// whyIdle says why an option does nothing under these settings, or is empty if it has an effect.
func (o *option) whyIdle(c *Config) string {
	if o.support == noEffect {
		return o.help
	}
	for _, n := range slices.Concat(o.sharedNeeds, o.needs) {
		if !n.met(c) {
			return "it needs " + n.what
		}
	}
	if o.idle != nil {
		return o.idle()
	}
	return ""
}
