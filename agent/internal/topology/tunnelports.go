package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const defaultVXLANPort = 4789

// firstTunnelNumber is beyond those that the switch gives out. With a number of its own, a port that is made again fits the flows.
const firstTunnelNumber = 65001

var tunnelTypes = []resource.NetworkType{resource.GRE, resource.VXLAN, resource.Geneve}

func isTunnelPort(name string) bool {
	return slices.ContainsFunc(tunnelTypes, func(kind resource.NetworkType) bool { return name == pipeline.TunnelPortName(kind) })
}

// Tunnel returns br-tun's port for a type.
func (t *Topology) Tunnel(kind resource.NetworkType) forwarding.Tunnel {
	cfg := t.opts.Config
	return forwarding.Tunnel{Type: kind, Port: t.tunnelPorts[kind], LocalIP: cfg.OVS.LocalIP, Alone: len(cfg.Agent.TunnelTypes) == 1}
}

func (t *Topology) tunnels() (all []forwarding.Tunnel) {
	for _, kind := range t.opts.Config.Agent.TunnelTypes {
		all = append(all, t.Tunnel(kind))
	}
	return all
}

// SetOffload says whether the switch offloads to hardware, which the tunnel ports' options depend on.
func (t *Topology) SetOffload(offload bool) {
	if offload != t.offload {
		t.offload = offload
		t.Invalidate()
	}
}

func (t *Topology) readTunnelPorts() {
	var faults []error
	for _, kind := range t.opts.Config.Agent.TunnelTypes {
		name := pipeline.TunnelPortName(kind)
		if row, _ := t.opts.DB.Port(name); row.Error != "" {
			faults = append(faults, fmt.Errorf("%s: %s", name, row.Error))
		}
		if ofport := t.ofport(t.Tun.name, name); ofport != t.tunnelPorts[kind] {
			t.tunnelPorts[kind] = ofport
			t.opts.OnRenumbered(t.Tun)
		}
	}
	t.opts.Tasks.Done("tunnel ports", errors.Join(faults...), t.Invalidate)
}

// checkTunnelPorts fails if the switch has refused a port while tunnels of its type work, as the first pass would end those.
func (t *Topology) checkTunnelPorts() error {
	if t.Tun == nil {
		return nil
	}
	for _, other := range t.opts.DB.Ports(t.Tun.name) {
		kind := other.TunnelType()
		ours, _ := t.opts.DB.Port(pipeline.TunnelPortName(kind))
		if ours.Error != "" && other.OFPort > 0 && strings.HasPrefix(other.Name, string(kind)+"-") {
			return fmt.Errorf("the switch refuses tunnel port %s: %s; remove any other %s port that has remote_ip=flow and key=flow", ours.Name, ours.Error, kind)
		}
	}
	return nil
}

func (t *Topology) ensureTunnelPorts(tx *vswitch.Tx) {
	for _, kind := range tunnelTypes {
		if slices.Contains(t.opts.Config.Agent.TunnelTypes, kind) {
			tx.EnsurePort(t.tunnelSpec(kind))
			t.retryTunnelPort(tx, kind)
		} else {
			tx.DeletePort(pipeline.TunnelPortName(kind))
		}
	}
}

func (t *Topology) retryTunnelPort(tx *vswitch.Tx, kind resource.NetworkType) {
	const interval = 30 * time.Second
	if row, _ := t.opts.DB.Port(pipeline.TunnelPortName(kind)); row.Error != "" && time.Since(t.tunnelsTried) > interval {
		t.tunnelsTried = time.Now()
		tx.Reconfigure()
	}
}

// tunnelSpec has Neutron's options, so that a packet looks on the wire as from its agent.
func (t *Topology) tunnelSpec(kind resource.NetworkType) vswitch.PortSpec {
	agent, ovs := t.opts.Config.Agent, t.opts.Config.OVS
	spec := vswitch.PortSpec{Bridge: t.Tun.name, Name: pipeline.TunnelPortName(kind), Type: string(kind), Options: map[string]string{
		"remote_ip": "flow", "local_ip": ovs.LocalIP.String(), "in_key": "flow", "out_key": "flow", "df_default": strconv.FormatBool(agent.DontFragment),
	}}
	// The operator's request stays. If two follow each other closely, the switch may record a number that the port does not have.
	row, _ := t.opts.DB.Port(spec.Name)
	spec.OFPortRequest = cmp.Or(row.OFPortRequest, firstTunnelNumber+slices.Index(tunnelTypes, kind))
	if ovs.TunnelsFromAnyAddress {
		delete(spec.Options, "local_ip")
	}
	if !t.offload {
		// A mark on the inner packet must not steer the outer one. Offloading hardware cannot clear it.
		spec.Options["egress_pkt_mark"] = "0"
	}
	if kind == resource.VXLAN && agent.VXLANUDPPort != defaultVXLANPort {
		spec.Options["dst_port"] = strconv.Itoa(int(agent.VXLANUDPPort))
	}
	if kind == resource.GRE && ovs.LocalIP.Is6() {
		spec.Type = "ip6gre"
		spec.Options["packet_type"] = "legacy_l2"
	}
	// A host on the kernel datapath drops every GRE packet that has a checksum.
	if agent.TunnelCsum && kind != resource.GRE {
		spec.Options["csum"] = "true"
	}
	if agent.DSCPInherit {
		spec.Options["tos"] = "inherit"
	} else if agent.DSCP.Set {
		spec.Options["tos"] = strconv.Itoa(int(agent.DSCP.Value) << 2)
	}
	return spec
}
