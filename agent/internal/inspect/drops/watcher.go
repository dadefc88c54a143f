// Package drops shows the packets that the integration bridge drops, and says why in a tenant's terms.
//
// While someone watches, the flows that drop are amended to say who they are and to search pipeline.DropWatch, whose flows
// hand the packet to the agent through a meter. At all other times the switch has nothing of this.
package drops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	maxWatches = 8
	// packetsPerSecond is the rate of each port that is watched, and of all others together.
	packetsPerSecond = 50
	// replugCheck is how often a watch sees whether its port has another number.
	replugCheck = time.Second

	// The registers in which a flow that drops names itself. The packet has no further use for them.
	regOwner = pipeline.RegGroup
	regPlace = pipeline.RegGroup + 1
)

var scope = cookie.Scope{Kind: cookie.Named, ID: "drop watch"}

// coreTables are those in which a flow of the core's without actions is the end of a packet, and not of a lookup on the side.
var coreTables = []flow.Table{
	pipeline.Entry, pipeline.RoutedFromTunnel, pipeline.RoutedFromPhysical, pipeline.ARPSpoof, pipeline.MACSpoof, pipeline.Arrival, pipeline.Switch,
}

// Options holds what a Watcher works with.
type Options struct {
	Bridge *flowmgr.Bridge
	// Owner has the watch's own flows. New sets its OnPacket.
	Owner     *flowmgr.Owner
	OwnerName func(cookie.Owner) string
	// Hooks holds the extensions' tables that stand in the way of packets.
	Hooks  []flow.Table
	Source source.Source
	// Port and PortAt find a port by its id and by its ofport. They return zero for none.
	Port   func(id string) control.Port
	PortAt func(ofport int) control.Port
}

// Watcher serves all who watch. It is safe for concurrent use.
type Watcher struct {
	Options

	mu      sync.Mutex
	watches []*watch
}

// watch is one client.
type watch struct {
	// target is zero for all ports.
	target  target
	packets chan packetIn
}

type target struct {
	ofport flow.OFPort
	mac    resource.MAC
}

// packetIn is a dropped packet as the switch has sent it.
type packetIn struct {
	at       time.Time
	frame    []byte
	metadata flow.Match
}

// New returns a Watcher that no one watches by.
func New(opts Options) *Watcher {
	w := &Watcher{Options: opts}
	opts.Owner.OnPacket = w.receive
	return w
}

// Watch returns once the switch sends the drops of a port, or of all for "". The channel is closed when ctx ends.
func (w *Watcher) Watch(ctx context.Context, portID string, frames bool) (<-chan control.Drop, error) {
	client := &watch{target: w.targetOf(portID), packets: make(chan packetIn, 2*packetsPerSecond)}
	var full bool
	installed := w.change(func() {
		full = len(w.watches) == maxWatches
		if !full {
			w.watches = append(w.watches, client)
		}
	})
	if full {
		return nil, control.Refusal(fmt.Sprintf("%d clients watch the drops already, which is the most; end one", maxWatches))
	}
	leave := func() {
		w.change(func() { w.watches = slices.DeleteFunc(w.watches, func(other *watch) bool { return other == client }) })
	}
	if err := installed(ctx); err != nil {
		leave()
		return nil, err
	}
	out := make(chan control.Drop)
	go func() {
		defer close(out)
		defer leave()
		w.serve(ctx, client, portID, frames, out)
	}()
	return out, nil
}

func (w *Watcher) serve(ctx context.Context, client *watch, portID string, frames bool, out chan<- control.Drop) {
	for check := time.Tick(replugCheck); ; {
		select {
		case in := <-client.packets:
			drop := w.explain(in)
			if frames {
				drop.Frame = in.frame
			}
			select {
			case out <- drop:
			case <-ctx.Done():
			}
		case <-check:
			if now := w.targetOf(portID); now != client.target {
				w.change(func() { client.target = now })
			}
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) targetOf(portID string) target {
	if portID == "" {
		return target{}
	}
	const noPort = 0xfeff
	p := w.Port(portID)
	mac, _ := resource.ParseMAC(p.MAC) // A port that is not bound has none.
	if p.OFPort <= 0 {
		return target{noPort, mac}
	}
	return target{flow.OFPort(p.OFPort), mac}
}

// change edits the list of watches, and has the switch follow, at once or when it is back.
func (w *Watcher) change(edit func()) (wait func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
	c := w.Bridge.NewChange()
	if err := w.plan(c); err != nil {
		return func(context.Context) error { return err }
	}
	w.Bridge.Submit(c)
	return c.Wait
}

func (w *Watcher) plan(c *flowmgr.Change) error {
	if len(w.watches) == 0 {
		c.Amend(nil)
		c.Drop(w.Owner, scope)
		return nil
	}
	var flows []flow.Flow
	meters := map[uint32]string{}
	for i, client := range w.watches {
		meter, ok := cookie.ObjectID(w.Owner.ID, uint32(i+1))
		if !ok {
			return errors.New("the agent's owner number is too high for a meter")
		}
		meters[meter] = openflow.MeterBody(true, packetsPerSecond, packetsPerSecond)
		flows = append(flows, client.target.flows(uint16(i), meter)...)
	}
	c.Amend(w.amend)
	return errors.Join(c.SetObjects(w.Owner, scope, openflow.Meter, meters), c.Set(w.Owner, scope, flows))
}

// flows gives a port a meter of its own, so that a flood of drops elsewhere cannot hide its few.
func (t target) flows(rank uint16, meter uint32) (flows []flow.Flow) {
	matches := []flow.Match{nil}
	if t != (target{}) {
		rank += maxWatches
		matches = []flow.Match{{flow.InPort(t.ofport)}, {flow.Reg(pipeline.RegPort, uint32(t.ofport))}, {flow.EthDst(t.mac)}}
	}
	for _, m := range matches {
		send := flow.Controller{ID: flowmgr.ControllerID, MaxLen: 0xffff, MeterID: meter}
		flows = append(flows, flow.Flow{Table: pipeline.DropWatch, Priority: rank, Match: m, Actions: flow.Actions{send}})
	}
	return flows
}

// takes asks what the flows do.
func (t target) takes(in packetIn) bool {
	inPort, _ := in.metadata.InPort()
	toIt := len(in.frame) >= len(t.mac) && resource.MAC(in.frame) == t.mac
	return t == target{} || inPort == t.ofport || flow.OFPort(in.register(pipeline.RegPort)) == t.ofport || toIt
}

func (w *Watcher) amend(o *flowmgr.Owner, table flow.Table, priority uint16, drops bool) flow.Actions {
	ends := table == pipeline.FirewallDropped || drops && slices.Contains(coreTables, table)
	if o.Extension {
		ends = drops && (table == pipeline.Entry || table >= pipeline.FirstOperatorTable || slices.Contains(w.Hooks, table))
	}
	if !ends {
		return nil
	}
	return flow.Actions{flow.SetReg(regOwner, uint32(o.ID)), flow.SetReg(regPlace, uint32(table)<<16|uint32(priority)), flow.Resubmit{Table: pipeline.DropWatch}}
}

// receive runs on the connection's reader. A client that is behind misses the packet.
func (w *Watcher) receive(p openflow.PacketIn) {
	in := packetIn{at: time.Now(), frame: slices.Clone(p.Frame)}
	_ = in.metadata.UnmarshalBinary(p.Metadata) // The packet is of use without it.
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, client := range w.watches {
		if !client.target.takes(in) {
			continue
		}
		select {
		case client.packets <- in:
		default:
		}
	}
}

func (in packetIn) register(n int) uint32 {
	value, _, _ := in.metadata.Lookup(flow.RegField(n))
	return uint32(value.Lo)
}
