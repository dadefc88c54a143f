package portqos

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// plan adds to tx what the dirty things need. It and all below are called with mu held.
func (k *Keeper) plan(tx *vswitch.Tx, work dirt) {
	k.wereClearing, k.clearing = k.clearing, map[string]int{}
	for name := range k.wereClearing {
		work.ports[name] = true
	}
	for name := range work.ports {
		if bridge, ok := k.uplinks[name]; ok {
			work.bridges[bridge] = true
			delete(k.uplinks, name)
		}
		switch port, ok := k.db.Port(name); {
		case !ok:
		case k.byBridge[port.Bridge] != nil:
			work.bridges[port.Bridge] = true
		default:
			k.planPort(tx, port)
		}
	}
	for bridge := range work.bridges {
		k.planUplinks(tx, bridge)
	}
	// A row that nothing refers to has no effect, and is never taken up again, so it need wait for no owner.
	for uuid := range work.rows {
		if k.db.InUse(uuid) {
			continue
		}
		if q, ok := k.db.QoS(uuid); ok && k.qosOwner(q) != "" {
			tx.DeleteQoS(uuid)
		} else if q, ok := k.db.Queue(uuid); ok && k.queueOwner(q) != "" {
			tx.DeleteQueue(uuid)
		}
	}
}

// unsynced reports whether an owner may yet ask for what it had before a restart.
func (k *Keeper) unsynced(owner string) bool {
	return k.owners[owner] != nil && !k.owners[owner].synced
}

// portPlan is one port, the wishes for it, and what stands in their way.
type portPlan struct {
	vswitch.Port
	wishes []*wish
	errs   map[*wish]error
}

func (p portPlan) refuse(w *wish, format string, args ...any) {
	p.errs[w] = both(p.errs[w], fmt.Errorf(format, args...))
}

// winner returns the first wish that asks for something, and refuses the others that do.
func (p portPlan) winner(what string, asks func(*wish) bool) (first *wish) {
	for _, w := range p.wishes {
		switch {
		case !asks(w):
		case first == nil:
			first = w
		default:
			p.refuse(w, "extension %s has the port's %s", first.Owner, what)
		}
	}
	return first
}

// stale reports whether a setting of an owner's, which no wish asks for, may go.
func (k *Keeper) stale(p portPlan, owner string) bool {
	if k.unsynced(owner) && !slices.ContainsFunc(p.wishes, func(w *wish) bool { return w.Owner == owner }) {
		k.spared.ports[p.Name] = true
		return false
	}
	return owner != ""
}

func (k *Keeper) planPort(tx *vswitch.Tx, port vswitch.Port) {
	p := portPlan{Port: port, errs: map[*wish]error{}}
	for _, w := range k.byInterface[port.Name] {
		// A successor of the same name may belong to another guest.
		if w.PortID == port.ExternalIDs[pipeline.PortIDKey] {
			p.wishes = append(p.wishes, w)
		}
	}
	k.planPolicing(tx, p)
	k.planShaping(tx, p)
	for _, w := range p.wishes {
		if w.UplinkMinKbps > 0 && k.byBridge[w.Bridge] == nil {
			p.refuse(w, "a minimum bandwidth needs a flat or VLAN network")
		}
		k.judge(w, &w.portErr, p.errs[w])
	}
}

// wasPythons reports whether a port's unmarked settings are as the Python agent's qos extension left them.
func (k *Keeper) wasPythons(p vswitch.Port) bool {
	return k.afterPython && k.owners[neutronOwner] != nil && p.ExternalIDs[pipeline.PortIDKey] != ""
}

func (k *Keeper) planPolicing(tx *vswitch.Tx, p portPlan) {
	owner := p.ExternalIDs[policerKey]
	if owner == "" && p.PolicingRate > 0 && k.wasPythons(p.Port) {
		owner = neutronOwner
	}
	switch w := p.winner("policing", func(w *wish) bool { return w.Policing.Kbps > 0 }); {
	case w == nil:
		if k.stale(p, owner) {
			tx.SetPolicing(p.Port, 0, 0, policerKey, "")
		}
	case p.Type == "patch":
		p.refuse(w, "a patch port cannot be policed")
	case owner == "" && p.PolicingRate > 0 && uint64(p.PolicingRate) != w.Policing.Kbps:
		p.refuse(w, "someone else polices %s; set its ingress_policing_rate to 0", p.Name)
	default:
		tx.SetPolicing(p.Port, int(w.Policing.Kbps), int(w.Policing.BurstKb), policerKey, w.Owner)
	}
}

func (k *Keeper) planShaping(tx *vswitch.Tx, p portPlan) {
	have, _ := k.db.QoS(p.QoS)
	owner := k.qosOwner(have)
	// An uplink's row is found here if its bridge is no longer mapped. Any other row that was made for
	// another port is here by the operator's hand.
	if owner != sharedOwner && have.ExternalIDs["id"] != p.Name {
		owner = ""
	}
	switch w := p.winner("shaping", func(w *wish) bool { return w.Shaping.Kbps > 0 }); {
	case w == nil && p.QoS == "" && k.wasPythons(p.Port):
		// When that agent ends a limit, it does not give os-vif's row back.
		tx.SetPortQoS(p.Port, k.replacedRow(p.Name, have))
	case w == nil:
		if k.stale(p, owner) {
			k.endShaping(tx, p.Port, have, owner)
		}
	case p.Type == "patch":
		p.refuse(w, "a patch port cannot be shaped")
	case p.QoS != "" && owner == "" && !isOSVIFs(have):
		p.refuse(w, "%s", taken(p.Name))
	default:
		want := shaper(w, p.Type)
		if original := k.replacedRow(p.Name, have); original != "" {
			want.ExternalIDs[replacesKey] = original
		}
		tx.SetPortQoS(p.Port, tx.PutQoS(k.inPlaceOf(have, want)))
	}
}

func taken(port string) error {
	return fmt.Errorf("%s has someone else's QoS row; \"ovs-vsctl clear Port %[1]s qos\" makes way", port)
}

// planUplinks gives all of a physical bridge's network cards and bonds one QoS row, while it has queues.
func (k *Keeper) planUplinks(tx *vswitch.Tx, bridge string) {
	var (
		uplinks []vswitch.Port
		have    vswitch.QoS
		trouble error
	)
	for _, port := range k.db.Ports(bridge) {
		if port.Type != "" && port.Type != "system" && port.Type != "dummy" {
			continue
		}
		k.uplinks[port.Name] = bridge
		q, _ := k.db.QoS(port.QoS)
		if port.QoS != "" && k.qosOwner(q) == "" {
			trouble = taken(port.Name)
			continue
		}
		uplinks = append(uplinks, port)
		if have.UUID == "" {
			have = q
		}
	}
	if len(uplinks) == 0 && trouble == nil {
		trouble = fmt.Errorf("bridge %s has no network card with kernel queues, which a minimum bandwidth needs", bridge)
	}

	want := htb(bridge, minimumType, sharedOwner)
	for _, w := range slices.SortedFunc(maps.Keys(k.byBridge[bridge]), k.byRank) {
		err := trouble
		if other, used := want.Queues[w.OFPort]; used {
			err = fmt.Errorf("extension %s has the port's uplink queue", other.ExternalIDs[ownerKey])
		} else if w.OFPort > maxQueue {
			err = errors.New("the port's ofport is too high for the number of an uplink queue")
		} else {
			want.Queues[w.OFPort] = uplinkQueue(w)
		}
		k.judge(w, &w.uplinkErr, err)
	}
	for number, q := range have.Queues {
		if _, wanted := want.Queues[number]; !wanted && k.unsynced(k.queueOwner(q)) {
			want.Queues[number], k.spared.bridges[bridge] = q, true
		}
	}
	row := ""
	if len(want.Queues) > 0 && len(uplinks) > 0 {
		row = tx.PutQoS(k.inPlaceOf(have, want))
	}
	for _, port := range uplinks {
		tx.SetPortQoS(port, row)
	}
}
