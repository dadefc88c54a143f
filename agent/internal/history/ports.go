package history

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/source"
)

const foundWired = "found wired"

// ReadPort compares a port's binding with the last.
func (r *Recorder) ReadPort(id string, now source.Binding) {
	was, known := r.known.Ports[id]
	r.known.Ports[id] = now
	if known && reflect.DeepEqual(was, now) {
		return
	}
	r.use(now, +1)
	r.use(was, -1)
	// Its status tells of the rest.
	if was.State != source.Bound || now.State != source.Bound {
		return
	}
	e := r.portEvent(id, "changed")
	e.Changes = changesOf(source.Compare(source.View{Ports: map[string]source.Binding{id: was}}, source.View{Ports: map[string]source.Binding{id: now}}))
	if len(e.Changes) == 1 && e.Changes[0].Item == source.PolicyItem {
		e.Kind = control.EventPolicy
		e.What = "the port's QoS policy changed"
	}
	if len(e.Changes) > 0 {
		r.pending = append(r.pending, e)
	}
}

// ShowPort records a port's new status. An adopted port was being served by the last run's flows.
func (r *Recorder) ShowPort(p control.Port, adopted bool) {
	what := p.State + ": " + p.Reason
	switch {
	case p.State == control.PortBuild:
		return
	case p.State == control.PortActive && adopted:
		what = foundWired
	case p.State == control.PortActive:
		what = fmt.Sprintf("wired on %s, ofport %d, to network %s", p.Interface, p.OFPort, p.Network)
	}
	e := r.portEvent(p.ID, what)
	e.Aliases = append(e.Aliases, p.Interface)
	r.pending = append(r.pending, e)
}

// RemovePort records that a port is no longer plugged in.
func (r *Recorder) RemovePort(id string) {
	r.pending = append(r.pending, r.portEvent(id, "unplugged"))
	r.use(r.known.Ports[id], -1)
	delete(r.known.Ports, id)
}

func (r *Recorder) portEvent(id, what string) control.Event {
	e := control.Event{Kind: control.EventPort, ID: id, What: what, Requests: r.requests(source.KindPort, id)}
	b := r.known.Ports[id]
	if b.State != source.Bound {
		return e
	}
	e.Related = append([]string{b.Port.NetworkID}, b.Port.SecurityGroups...)
	e.Aliases = []string{b.Port.MAC.String(), b.Port.DeviceID}
	if labeller, ok := r.source.(source.Labeller); ok {
		e.Aliases = append(e.Aliases, labeller.Label(id).Name)
	}
	for _, ip := range b.Port.FixedIPs {
		e.Aliases = append(e.Aliases, ip.Addr.String())
	}
	e.Aliases = slices.DeleteFunc(e.Aliases, func(alias string) bool { return alias == "" })
	return e
}

// use counts a port among the users of its network and groups, which are remembered while they have any.
func (r *Recorder) use(b source.Binding, step int) {
	if b.State != source.Bound {
		return
	}
	network := b.Port.NetworkID
	switch r.count(network, step) {
	case firstUser:
		r.known.Remotes[network] = r.source.Remotes(network)
	case lastUser:
		delete(r.known.Remotes, network)
	}
	for _, id := range b.Port.SecurityGroups {
		switch r.count(groupKey(id), step) {
		case firstUser:
			r.known.Groups[id], _ = r.source.SecurityGroup(id)
			r.followRemoteGroups()
		case lastUser:
			delete(r.known.Groups, id)
			r.followRemoteGroups()
		}
	}
}

// groupKey keeps a group apart from a network of the same id.
func groupKey(id string) string { return "group " + id }

type useChange int

const (
	otherUser useChange = iota
	firstUser
	lastUser
)

func (r *Recorder) count(id string, step int) useChange {
	r.users[id] += step
	switch r.users[id] {
	case 0:
		delete(r.users, id)
		return lastUser
	case step:
		return firstUser
	}
	return otherUser
}
