package main

import (
	"fmt"
	"strings"
	"time"
)

// allExtensions compares the wiring of a port with the four bundled extensions at work on it, and with none.
func allExtensions(b *bench) {
	const size, target = 100, 1.5
	const burst = 200
	extra := 6 * b.rounds
	var network strings.Builder
	network.WriteString(strings.Replace(oneNetwork, "}", ", qos_policy_id: gold}", 1) + localPorts(size+max(extra, burst), "open") +
		"security_groups: [{id: open, rules: [{direction: egress}, {direction: ingress}]}]\n" +
		"subnets: [{id: sub, network_id: net, cidr: 198.18.0.0/16}]\nlogs: [{id: audit, resource_id: open}]\n" +
		"qos_policies: [{id: gold, rules: [{type: bandwidth_limit, max_kbps: 10000}, {type: bandwidth_limit, direction: ingress, max_kbps: 10000},\n" +
		"  {type: dscp_marking, dscp_mark: 10}, {type: packet_rate_limit, max_kpps: 10}]}]\nlocal_ips:\n")
	for p := range port(size + max(extra, burst)) {
		fmt.Fprintf(&network, "  - {id: l%d, local_ip_address: %s, associations: [{fixed_port_id: %s}]}\n",
			p, strings.Replace(p.ip(), "198.18.", "198.19.", 1), p.name())
	}
	const firewall = tunnelling + "[securitygroup]\nfirewall_driver = openvswitch\n"
	for _, limits := range []struct{ by, meters string }{{"meters", "true"}, {"OVSDB rows", "false"}} {
		none := b.newPortHost(size, firewall, network.String())
		all := b.newPortHost(size, firewall+"[agent]\nextensions = qos,dhcp,log,local_ip\nrequired_extensions = qos,dhcp,log,local_ip\n"+
			"[dhcp]\nmetadata_address = 192.0.2.254\n[network_log]\nlocal_output_log_base = $state_path/events.log\n"+
			"[ovs]\nqos_meter_bandwidth = "+limits.meters+"\n", network.String())
		for n := range extra {
			inTurn(n, func() { none.addPort(n) }, func() { all.addPort(n) })
		}
		times := ratio(median(all.wall), median(none.wall))
		b.report(row{
			what: "one more port with qos, dhcp, log and local_ip, limits by " + limits.by + ": wall time",
			ours: fmt.Sprintf("%s, %.2f× as long", short(median(all.wall)), times), peer: "no extension: " + short(median(none.wall)),
			target: fmt.Sprintf("at most %v× as long", target), met: times <= target,
		})
		if limits.meters == "true" {
			bare, full := none.addPorts(size, burst), all.addPorts(size, burst)
			b.report(row{
				what: fmt.Sprintf("%d more ports at once with those extensions: wall time", burst),
				ours: fmt.Sprintf("%s, %.2f× as long", short(full), ratio(full, bare)), peer: "no extension: " + short(bare),
			})
		}
		none.remove()
		all.remove()
	}
}

// addPorts plugs n ports in one transaction, and returns the time until all are wired.
func (h *portHost) addPorts(first, n int) time.Duration {
	args := []string{"--no-wait"}
	var lines []string
	for p := port(first); p < port(first+n); p++ {
		args, lines = append(args, p.plugArgs()...), append(lines, "port wired interface="+p.name())
	}
	h.b.awaitQuiet(h.Agent, h.Vswitchd)
	began := time.Now()
	h.Vsctl(args...)
	h.awaitLog(lines...)
	return time.Since(began)
}
