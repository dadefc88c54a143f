package network

import (
	"crypto/sha1"
	"encoding/base32"
	"encoding/hex"
	"strconv"
	"strings"

	"golang.org/x/crypto/blake2b"

	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const defaultVXLANPort = 4789

// portName is Neutron's name for the tunnel's port. The Python agent finds its tunnels by name, and
// hashed IPv6 addresses with SHA-1 before the release 2024.2.
func (ts *tunnels) portName(k tunnelKey) string {
	prefix := string(k.kind) + "-"
	if k.remote.Is4() {
		return prefix + hex.EncodeToString(k.remote.AsSlice())
	}
	hash := sha1.New()
	if server, ok := ts.opts.Source.(source.Server); ok && !server.PredatesDalmatian() {
		hash, _ = blake2b.New(sha1.Size, nil) // The size is valid.
	}
	hash.Write([]byte(k.remote.String()))
	return prefix + strings.ToLower(base32.StdEncoding.EncodeToString(hash.Sum(nil)))[:topology.MaxNameLength-len(prefix)]
}

// portSpec is the port as Neutron makes it, so that neither agent has to change the other's.
func (ts *tunnels) portSpec(t *tunnel) vswitch.PortSpec {
	agent := ts.opts.Config.Agent
	spec := vswitch.PortSpec{Bridge: ts.brTun.Name(), Name: t.name, Type: string(t.key.kind), Options: map[string]string{
		"remote_ip": t.key.remote.String(), "local_ip": ts.opts.Config.OVS.LocalIP.String(),
		"in_key": "flow", "out_key": "flow", "df_default": strconv.FormatBool(agent.DontFragment),
	}}
	if ts.opts.Config.OVS.TunnelsFromAnyAddress {
		delete(spec.Options, "local_ip")
	}
	if t.name == "" {
		spec.Name = ts.portName(t.key)
	}
	if !ts.offload {
		// A mark on the inner packet must not steer the outer one. Offloading hardware cannot clear it.
		spec.Options["egress_pkt_mark"] = "0"
	}
	if t.key.kind == resource.VXLAN && agent.VXLANUDPPort != defaultVXLANPort {
		spec.Options["dst_port"] = strconv.Itoa(int(agent.VXLANUDPPort))
	}
	if t.key.kind == resource.GRE && t.key.remote.Is6() {
		spec.Type = "ip6gre"
		spec.Options["packet_type"] = "legacy_l2"
	}
	// A host on the kernel datapath drops every GRE packet that has a checksum.
	if agent.TunnelCsum && t.key.kind != resource.GRE {
		spec.Options["csum"] = "true"
	}
	if agent.DSCPInherit {
		spec.Options["tos"] = "inherit"
	} else if agent.DSCP.Set {
		spec.Options["tos"] = strconv.Itoa(int(agent.DSCP.Value) << 2)
	}
	return spec
}
