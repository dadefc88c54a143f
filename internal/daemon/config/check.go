package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

const maxRotateInterval = 100_000

// checker gathers the faults that involve more than one option.
type checker struct {
	*Config
	faults []error
}

func (k *checker) option(group, name string) *option { return k.settings.byKey[key(group, name)] }

// accepted is false for an option that already has a fault, from which others would only follow.
func (k *checker) accepted(group, name string) bool {
	e := k.settings.lookup(k.option(group, name))
	return e == nil || e.refusal == ""
}

func (k *checker) fail(group, name, format string, args ...any) {
	if k.accepted(group, name) {
		k.faults = append(k.faults, k.settings.fault(k.option(group, name), fmt.Errorf(format, args...)))
	}
}

// check compares options with each other, and fills in the defaults that depend on others.
func (c *Config) check(p *Program, m machine) error {
	k := &checker{Config: c}
	if c.Host == "" {
		k.fail(defaultGroup, "host", "the machine has no name; set this option")
	}
	p.check(k, m)
	if r := c.Log.Rotation; r.Type == "interval" {
		if r.IntervalType == "weekday" && r.Interval > 6 {
			k.fail(defaultGroup, "log_rotate_interval", "a weekday is from 0 for Monday to 6 for Sunday")
		} else if r.IntervalType != "weekday" && (r.Interval < 1 || r.Interval > maxRotateInterval) {
			k.fail(defaultGroup, "log_rotate_interval", "the interval must be from 1 to %d", maxRotateInterval)
		}
	}
	return errors.Join(k.faults...)
}

func (k *checker) l2agent(m machine) {
	if k.Standalone.Path == "" {
		k.neutron()
	} else if e := k.settings.lookup(k.option("ovs", "ovsdb_connection")); e == nil || e.value == "" {
		k.OVS.OVSDBConnection = "unix:" + filepath.Join(k.OVS.RunDir, "db.sock")
	}
	if _, err := k.OVS.TLS(); err != nil {
		k.fail("ovs", "ovsdb_connection", "%w", err)
	}
	k.firewall()
	k.routers()
	k.bridges()
	k.placement(m)
	k.extensions()
}

func (k *checker) firewall() {
	sg := k.SecurityGroup
	if !sg.Enable {
		return
	}
	if sg.FirewallDriver != "" && !slices.Contains(driverNames(), sg.FirewallDriver) {
		k.fail("securitygroup", "firewall_driver", "this agent has no driver %q, only %s (noop enforces no security groups); choose one, or keep the Python agent on this host",
			sg.FirewallDriver, strings.Join(driverNames(), ", "))
	}
	// The switch's snooping sends multicast straight to the ports, and so past the rules that this driver applies to it.
	if sg.Hybrid() && k.OVS.IGMPSnooping {
		k.OVS.IGMPSnooping = false
		k.warn(k.settings.lookup(k.option("ovs", "igmp_snooping_enable")), "has no effect with "+hybridDriver+": multicast goes to every port whose rules allow it")
	}
}

func (k *checker) extensions() {
	a := k.Agent
	checkLoaded := func(option string, names []string) {
		for _, name := range names {
			if !HasExtension(a.Extensions, name) && k.accepted("agent", "extensions") {
				k.fail("agent", option, "%s is not loaded; add it to [agent] extensions", name)
			}
		}
	}
	checkLoaded("required_extensions", a.RequiredExtensions)
	checkLoaded("optional_extensions", a.OptionalExtensions)
	for _, name := range a.OptionalExtensions {
		if HasExtension(a.RequiredExtensions, name) {
			k.fail("agent", "optional_extensions", "%s is in required_extensions too; remove it from one", name)
		}
	}
}

// HasExtension reports whether a list of extensions has a name, in any letter case.
func HasExtension(list []string, name string) bool {
	return slices.ContainsFunc(list, func(listed string) bool { return strings.EqualFold(listed, name) })
}

func (k *checker) neutron() {
	if k.SecurityGroup.Enable && k.SecurityGroup.FirewallDriver == "" {
		k.fail("securitygroup", "firewall_driver", "it is not set; set it to openvswitch to enforce security groups, or to noop to enforce none")
	}
	if k.Agent.ARPResponder && !k.Agent.L2Population {
		k.Agent.ARPResponder = false
		k.warn(k.settings.lookup(k.option("agent", "arp_responder")), "has no effect without l2_population")
	}
	k.Agent.QuittingRPCTimeout = cmp.Or(k.Agent.QuittingRPCTimeout, k.RPC.ResponseTimeout)
	k.bus()
}

// bus checks the options of busOptions and rabbitOptions.
func (k *checker) bus() {
	r := k.Rabbit
	if r.HAQueues && r.QuorumQueue {
		k.fail(rabbitGroup, "rabbit_ha_queues", "a queue cannot be both mirrored and a quorum queue; turn off this or rabbit_quorum_queue")
	}
	if r.StreamFanout && (!r.TransientQuorumQueue || r.PrefetchCount == 0) {
		k.fail(rabbitGroup, "rabbit_stream_fanout", "it needs rabbit_transient_quorum_queue = true and rabbit_qos_prefetch_count above 0")
	}
	k.Rabbit.RetryBackoff = min(r.RetryBackoff, r.IntervalMax) // It is multiplied by the number of failures.
	if r.SSL && r.SSLKeyFile != "" && r.SSLCertFile == "" {
		k.fail(rabbitGroup, "ssl_key_file", "a key needs its certificate; set ssl_cert_file")
	}
}

func (k *checker) bridges() {
	o := k.OVS
	if len(k.Agent.TunnelTypes) > 0 {
		if !o.LocalIP.IsValid() && k.accepted("ovs", "local_ip") {
			k.fail("agent", "tunnel_types", "tunnels need this host's address; set [ovs] local_ip")
		}
		if o.LocalIP.IsUnspecified() || o.LocalIP.IsMulticast() {
			k.fail("ovs", "local_ip", "other hosts cannot send to %s; give an address of this host", o.LocalIP)
		}
		if o.IntegrationBridge == o.TunnelBridge && o.TunnelBridge != "" {
			k.fail("ovs", "tunnel_bridge", "it must differ from integration_bridge")
		}
		if o.IntPeerPatchPort == o.TunPeerPatchPort && o.TunPeerPatchPort != "" {
			k.fail("ovs", "tun_peer_patch_port", "it must differ from int_peer_patch_port")
		}
	}
	for _, m := range o.BridgeMappings {
		if m.Bridge == o.IntegrationBridge || m.Bridge == o.TunnelBridge && len(k.Agent.TunnelTypes) > 0 {
			k.fail("ovs", "bridge_mappings", "%s is the integration or tunnel bridge; give %s a bridge of its own", m.Bridge, m.PhysicalNetwork)
		}
	}
}

func (k *checker) placement(m machine) {
	const prefix = "resource_provider_"
	p := &k.OVS.ResourceProvider
	var devices []string
	for _, mapping := range k.OVS.BridgeMappings {
		devices = append(devices, mapping.Bridge)
	}
	if _, ok := p.Bandwidths[p.TunnelledNetworkName]; ok {
		devices = append(devices, p.TunnelledNetworkName)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Bandwidths)) {
		if !slices.Contains(devices, name) && k.accepted("ovs", "bridge_mappings") {
			k.fail("ovs", prefix+"bandwidths", "%q is not a bridge of bridge_mappings; add it there, or remove it here", name)
		}
	}

	hypervisors := map[string]string{}
	for _, name := range devices {
		if p.Hypervisors[name] == "" && p.defaultHypervisor == "" {
			// This may ask DNS, which a standalone host has no reason to wait for.
			p.defaultHypervisor = m.hostname
			if k.Standalone.Path == "" {
				p.defaultHypervisor = m.canonicalName(m.hostname)
			}
		}
		hypervisors[name] = cmp.Or(p.Hypervisors[name], p.defaultHypervisor)
	}
	p.Hypervisors = hypervisors

	const twice = "%s is listed both by name and with an empty name; keep one"
	if !nameHost(p.PacketProcessingWithDirection, k.Host) {
		k.fail("ovs", prefix+"packet_processing_with_direction", twice, k.Host)
	}
	if !nameHost(p.PacketProcessingWithoutDirection, k.Host) {
		k.fail("ovs", prefix+"packet_processing_without_direction", twice, k.Host)
	}
	if len(p.PacketProcessingWithDirection) > 0 && len(p.PacketProcessingWithoutDirection) > 0 {
		k.fail("ovs", prefix+"packet_processing_without_direction", "it excludes %spacket_processing_with_direction; keep one", prefix)
	}
}

// nameHost moves the entry with no name to host, unless host has one.
func nameHost[T any](rates map[string]T, host string) bool {
	rate, unnamed := rates[""]
	if !unnamed {
		return true
	}
	if _, named := rates[host]; named {
		return false
	}
	delete(rates, "")
	rates[host] = rate
	return true
}
