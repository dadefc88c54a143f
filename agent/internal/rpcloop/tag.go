package rpcloop

import (
	"errors"
	"strconv"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// tagPorts gives the ports that have their flows their tag, and reports them up once the switch has it.
func (l *Loop) tagPorts(w *work) {
	for _, p := range w.filtered {
		at := p.at
		i, spec := at.iface, at.network.vlanSpec()
		l.applyHints(w.after, p)
		switch {
		case at.network.err != nil && p.state != control.PortActive:
			if errors.Is(at.network.err, errNotLinked) && at.network.bridge.linked() {
				l.setState(p, control.PortBuild, at.network.err.Error())
			} else {
				l.fail(p, at.network.err)
			}
		case !hasVLAN(i.row, spec):
			l.setVLAN(w.after, i, spec)
			l.setState(p, control.PortBuild, waitingForDatabase+" to store its tag")
		case l.applied < max(i.cfg, l.linkCfg(p)):
			l.awaiting.add(p.id)
			l.setState(p, control.PortBuild, waitingForSwitch+" to apply its tag")
		default:
			l.report(p, reportedUp)
			l.setState(p, control.PortActive, "")
		}
	}
}

// linkCfg returns the OVSDB configuration that a port's way out of the host needs, unless the port is up already.
func (l *Loop) linkCfg(p *port) int {
	if br := p.at.network.bridge; br != nil && p.state != control.PortActive {
		return br.cfg
	}
	return 0
}

// vlanSpec is the Port row as Neutron writes it, from which either agent recovers the local VLANs.
func (n *network) vlanSpec() vswitch.VLANSpec {
	segment := n.key.segment
	spec := vswitch.VLANSpec{Tag: int(n.vlan), Set: map[string]string{
		pipeline.NetworkIDKey: n.key.id, "network_type": string(segment.Type), "physical_network": "None", "tag": strconv.Itoa(int(n.vlan)),
	}}
	if segment.PhysicalNetwork != "" {
		spec.Set["physical_network"] = segment.PhysicalNetwork
	}
	if segment.ID != 0 {
		spec.Set["segmentation_id"] = strconv.FormatUint(uint64(segment.ID), 10)
	} else {
		spec.Unset = []string{"segmentation_id"}
	}
	return spec
}

func hasVLAN(row vswitch.Port, spec vswitch.VLANSpec) bool {
	for key, value := range spec.Set {
		if row.OtherConfig[key] != value {
			return false
		}
	}
	for _, key := range spec.Unset {
		if _, present := row.OtherConfig[key]; present {
			return false
		}
	}
	return row.Tag == spec.Tag && row.VLANMode == "" && len(row.Trunks) == 0
}
