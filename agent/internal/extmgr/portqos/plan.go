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
func (r *Reconciler) plan(tx *vswitch.Tx, work changes) {
	r.wereClearing = r.clearing
	r.clearing = map[string]int{}
	for name := range r.wereClearing {
		work.ports.Add(name)
	}
	for name := range work.ports {
		if bridge, ok := r.uplinks[name]; ok {
			work.bridges.Add(bridge)
			delete(r.uplinks, name)
		}
		switch port, ok := r.db.Port(name); {
		case !ok:
		case r.byBridge[port.Bridge] != nil:
			work.bridges.Add(port.Bridge)
		default:
			r.planPort(tx, port)
		}
	}
	for bridge := range work.bridges {
		r.planUplinks(tx, bridge)
	}
	// A row that nothing refers to has no effect, and is never taken up again, so it need wait for no owner.
	for uuid := range work.rows {
		if r.db.InUse(uuid) {
			continue
		}
		if q, ok := r.db.QoS(uuid); ok && r.qosOwner(q) != "" {
			tx.DeleteQoS(uuid)
		} else if q, ok := r.db.Queue(uuid); ok && r.queueOwner(q) != "" {
			tx.DeleteQueue(uuid)
		}
	}
}

// unsynced reports whether an owner may yet ask for what it had before a restart.
func (r *Reconciler) unsynced(owner string) bool {
	return r.owners[owner] != nil && !r.owners[owner].synced
}

// portPlan is one port, the requests for it, and what stands in their way.
type portPlan struct {
	vswitch.Port
	requests []*request
	errs     map[*request]error
}

func (p portPlan) refuse(req *request, format string, args ...any) {
	p.errs[req] = joinErrors(p.errs[req], fmt.Errorf(format, args...))
}

// winner returns the first request that asks for something, and refuses the others that do.
func (p portPlan) winner(what string, asks func(*request) bool) (first *request) {
	for _, req := range p.requests {
		switch {
		case !asks(req):
		case first == nil:
			first = req
		default:
			p.refuse(req, "extension %s has the port's %s", first.Owner, what)
		}
	}
	return first
}

// stale reports whether a setting of an owner's, which no request asks for, may go.
func (r *Reconciler) stale(p portPlan, owner string) bool {
	if r.unsynced(owner) && !slices.ContainsFunc(p.requests, func(req *request) bool { return req.Owner == owner }) {
		r.deferred.ports.Add(p.Name)
		return false
	}
	return owner != ""
}

func (r *Reconciler) planPort(tx *vswitch.Tx, port vswitch.Port) {
	p := portPlan{Port: port, errs: map[*request]error{}}
	for _, req := range r.byInterface[port.Name] {
		// A successor of the same name may belong to another guest.
		if req.PortID == port.ExternalIDs[pipeline.PortIDKey] {
			p.requests = append(p.requests, req)
		}
	}
	r.planPolicing(tx, p)
	r.planShaping(tx, p)
	for _, req := range p.requests {
		if req.UplinkMinKbps > 0 && r.byBridge[req.Bridge] == nil {
			p.refuse(req, "a minimum bandwidth needs a flat or VLAN network")
		}
		r.record(req, &req.portErr, p.errs[req])
	}
}

// wasPythons reports whether a port's unmarked settings are as the Python agent's qos extension left them.
func (r *Reconciler) wasPythons(p vswitch.Port) bool {
	return r.afterPython && r.owners[neutronOwner] != nil && p.ExternalIDs[pipeline.PortIDKey] != ""
}

func (r *Reconciler) planPolicing(tx *vswitch.Tx, p portPlan) {
	owner := p.ExternalIDs[policerKey]
	if owner == "" && p.PolicingRate > 0 && r.wasPythons(p.Port) {
		owner = neutronOwner
	}
	switch req := p.winner("policing", func(req *request) bool { return req.Policing.Kbps > 0 }); {
	case req == nil:
		if r.stale(p, owner) {
			tx.SetPolicing(p.Port, 0, 0, policerKey, "")
		}
	case p.Type == "patch":
		p.refuse(req, "a patch port cannot be policed")
	case owner == "" && p.PolicingRate > 0 && uint64(p.PolicingRate) != req.Policing.Kbps:
		p.refuse(req, "someone else polices %s; set its ingress_policing_rate to 0", p.Name)
	default:
		tx.SetPolicing(p.Port, int(req.Policing.Kbps), int(req.Policing.BurstKb), policerKey, req.Owner)
	}
}

func (r *Reconciler) planShaping(tx *vswitch.Tx, p portPlan) {
	have, _ := r.db.QoS(p.QoS)
	owner := r.qosOwner(have)
	// An uplink's row is found here if its bridge is no longer mapped. Any other row that was made for
	// another port is here by the operator's hand.
	if owner != sharedOwner && have.ExternalIDs["id"] != p.Name {
		owner = ""
	}
	switch req := p.winner("shaping", func(req *request) bool { return req.Shaping.Kbps > 0 }); {
	case req == nil && p.QoS == "" && r.wasPythons(p.Port):
		// When that agent ends a limit, it does not give os-vif's row back.
		tx.SetPortQoS(p.Port, r.replacedRow(p.Name, have))
	case req == nil:
		if r.stale(p, owner) {
			r.endShaping(tx, p.Port, have, owner)
		}
	case p.Type == "patch":
		p.refuse(req, "a patch port cannot be shaped")
	case p.QoS != "" && owner == "" && !isOSVIFs(have):
		p.refuse(req, "%w", errForeignRow(p.Name))
	default:
		want := shaper(req, p.Type)
		if original := r.replacedRow(p.Name, have); original != "" {
			want.ExternalIDs[replacesKey] = original
		}
		tx.SetPortQoS(p.Port, tx.PutQoS(r.inPlaceOf(have, want)))
	}
}

func errForeignRow(port string) error {
	return fmt.Errorf("%s has someone else's QoS row; \"ovs-vsctl clear Port %[1]s qos\" makes way", port)
}

// planUplinks gives all of a physical bridge's network cards and bonds one QoS row, while it has queues.
func (r *Reconciler) planUplinks(tx *vswitch.Tx, bridge string) {
	var (
		uplinks   []vswitch.Port
		have      vswitch.QoS
		bridgeErr error
	)
	for _, port := range r.db.Ports(bridge) {
		if port.Type != "" && port.Type != "system" && port.Type != "dummy" {
			continue
		}
		r.uplinks[port.Name] = bridge
		q, _ := r.db.QoS(port.QoS)
		if port.QoS != "" && r.qosOwner(q) == "" {
			bridgeErr = errForeignRow(port.Name)
			continue
		}
		uplinks = append(uplinks, port)
		if have.UUID == "" {
			have = q
		}
	}
	if len(uplinks) == 0 && bridgeErr == nil {
		bridgeErr = fmt.Errorf("bridge %s has no network card with kernel queues, which a minimum bandwidth needs", bridge)
	}

	want := htb(bridge, minimumType, sharedOwner)
	for _, req := range slices.SortedFunc(maps.Keys(r.byBridge[bridge]), r.byRank) {
		err := bridgeErr
		if other, used := want.Queues[req.OFPort]; used {
			err = fmt.Errorf("extension %s has the port's uplink queue", other.ExternalIDs[ownerKey])
		} else if req.OFPort > maxQueue {
			err = errors.New("the port's ofport is too high for the number of an uplink queue")
		} else {
			want.Queues[req.OFPort] = uplinkQueue(req)
		}
		r.record(req, &req.uplinkErr, err)
	}
	for number, q := range have.Queues {
		if _, wanted := want.Queues[number]; !wanted && r.unsynced(r.queueOwner(q)) {
			want.Queues[number] = q
			r.deferred.bridges.Add(bridge)
		}
	}
	row := ""
	if len(want.Queues) > 0 && len(uplinks) > 0 {
		row = tx.PutQoS(r.inPlaceOf(have, want))
	}
	for _, port := range uplinks {
		tx.SetPortQoS(port, row)
	}
}
