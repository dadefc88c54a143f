// Package trace follows the first packet of a connection through the switch, and explains its fate.
//
// The switch does the tracing (ofproto/trace in ovs-vswitchd(8)), so the fate is that of the installed flows,
// whoever wrote them. Nothing is learned or committed to conntrack, and only tunnel peers are pinged. The Source
// serves to make the packet, to find its next hop and to word the reasons.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/unixctl"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// maxPasses bounds a packet's trips through conntrack, all its copies together.
const maxPasses = 64

// Host is what a trace draws on.
type Host struct {
	Switch flowdump.Switch
	RunDir string
	// Physical gives each physical network's bridge.
	Physical map[string]string
	Source   source.Source
	Ports    []control.Port
	Links    vswitch.Links
	// HasAddress reports whether the host itself has an address on an interface.
	HasAddress func(name string) bool
	// Paused is true while the switch waits for its saved flows. It still traces, but sets up no datapath flow.
	Paused bool
	// Name is the host's.
	Name    string
	LocalIP netip.Addr
	TryPath func(ctx context.Context, kind resource.NetworkType, peers []netip.Addr, size int) doctor.Path
}

// tracer is one trace.
type tracer struct {
	Host
	brInt string
	roles map[string]pipeline.Role
	// rows is by name, and ports by id.
	rows  map[string]vswitch.Port
	ports map[string]*localPort

	packet  packet
	lookups []*lookup
	// outputs names the interfaces that the packet leaves by.
	outputs []string
	// peers holds the hosts that it is tunnelled to.
	peers []netip.Addr
	// untraceable is true if the switch would go on with the packet in a way that it does not trace.
	untraceable bool
}

// Trace finds what would become of a packet.
func (h Host) Trace(ctx context.Context, q control.TraceQuery) (control.Trace, error) {
	t := &tracer{Host: h, brInt: h.Switch.Bridges[0].Name, roles: map[string]pipeline.Role{}, rows: map[string]vswitch.Port{}, ports: map[string]*localPort{}}
	for _, br := range h.Switch.Bridges {
		t.roles[br.Name] = br.Role
	}
	for _, row := range h.Switch.Ports() {
		t.rows[row.Name] = row
	}
	for _, p := range h.Ports {
		t.ports[p.ID] = &localPort{p, h.Source.Port(p.ID).Port}
	}
	var err error
	t.packet, err = t.newPacket(ctx, q)
	if err != nil {
		return control.Trace{}, err
	}
	if err := t.follow(ctx); err != nil {
		return control.Trace{}, err
	}
	p := t.packet
	result := control.Trace{Bridge: p.in.Bridge, Packet: p.String(), Summary: p.summary(), Notes: p.notes, Outputs: append([]string{}, t.outputs...)}
	var state filter
	for _, l := range t.lookups {
		if err := t.identify(ctx, l); err != nil {
			return result, err
		}
		state = t.advance(state, l)
		l.filter = state
		l.Reason, l.Minor = t.reason(l)
		result.Steps = append(result.Steps, l.TraceStep)
	}
	fate, why := t.verdict()
	result.Fate, result.Verdict = fate, fate+": "+why
	t.crossUnderlay(ctx, &result)
	result.Onward = t.onward(result.Fate)
	return result, nil
}

// follow has the switch trace the packet, and each copy of it that comes back from conntrack.
func (t *tracer) follow(ctx context.Context) error {
	show, err := unixctl.Vswitchd(ctx, t.RunDir, "dpif/show")
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("the agent may not open ovs-vswitchd's control socket; give it CAP_DAC_OVERRIDE: %w", err)
	}
	if err != nil {
		return fmt.Errorf("the agent cannot reach ovs-vswitchd's control socket: %w", err)
	}
	names := datapathPorts(show, t.packet.in.Bridge)
	queue := []fork{{}}
	for passes := 0; len(queue) > 0; passes++ {
		if passes == maxPasses {
			return errors.New("the packet goes through conntrack again and again; some flows form a loop")
		}
		p, err := t.run(ctx, queue[0])
		if err != nil {
			return err
		}
		queue = append(queue[1:], p.forks...)
		t.lookups = append(t.lookups, p.lookups...)
		t.untraceable = t.untraceable || strings.Count(p.datapath, "recirc(") > len(p.forks)
		for _, number := range datapathOutputs(p.datapath) {
			// All tunnels of a type share a datapath port.
			if row, known := t.rows[names[number]]; names[number] != "" && (!known || !isTunnel(row)) {
				t.outputs = append(t.outputs, names[number])
			}
		}
		for _, l := range p.lookups {
			for _, out := range t.outputsOf(l) {
				if !isTunnel(out.Port) {
					continue
				}
				t.peers = append(t.peers, out.peer)
				if !slices.Contains(t.outputs, out.Name) {
					t.outputs = append(t.outputs, out.Name)
				}
			}
		}
	}
	return nil
}

func (t *tracer) run(ctx context.Context, f fork) (pass, error) {
	command, args := "ofproto/trace", []string{t.packet.in.Bridge, t.packet.String()}
	if f.from != nil {
		command, args = "ofproto/trace-packet-out", []string{f.from.bridge, f.resumed(t.packet), "resubmit(," + f.table + ")"}
	}
	text, err := unixctl.Vswitchd(ctx, t.RunDir, command, args...)
	if err != nil {
		return pass{}, err
	}
	p, err := parse(text)
	t.hideDropWatch(&p)
	if len(p.lookups) > 0 {
		p.lookups[0].parent = f.from
	}
	return p, err
}

// hideDropWatch shows the flows as they are while no one watches the drops.
func (t *tracer) hideDropWatch(p *pass) {
	p.lookups = slices.DeleteFunc(p.lookups, func(l *lookup) bool { return l.bridge == t.brInt && l.table == pipeline.DropWatch })
	for _, l := range p.lookups {
		if l.bridge == t.brInt {
			l.lines = slices.DeleteFunc(l.lines, func(line string) bool { return line == resubmitTo(pipeline.DropWatch) })
		}
	}
}

func isTunnel(row vswitch.Port) bool { return row.TunnelType() != "" }

// output is a port that a flow sends to and, for a tunnel port, the peer.
type output struct {
	vswitch.Port
	peer netip.Addr
}

func (o output) String() string {
	if o.peer.IsValid() {
		return fmt.Sprintf("%s (%s)", o.Name, o.peer)
	}
	return o.Name
}

// outputsOf returns what a lookup's flow names for output, less the ports that the switch warns of.
func (t *tracer) outputsOf(l *lookup) (outputs []output) {
	var sets flow.Actions
	rows := map[int]vswitch.Port{}
	for i, line := range l.lines {
		if strings.Contains(line, "->tun_") || strings.Contains(line, "->NXM_NX_TUN_") {
			f, _ := flow.Parse("actions=" + line) // One that only the switch knows names no peer.
			sets = append(sets[max(len(sets)-2, 0):], f.Actions...)
		}
		number, err := strconv.Atoi(strings.TrimPrefix(strings.TrimPrefix(line, "output:"), "-> output port is "))
		if err != nil {
			continue
		}
		after := l.lines[i+1:]
		if end := slices.IndexFunc(after, func(line string) bool { return !isRemark(line) }); end >= 0 {
			after = after[:end]
		}
		if _, seen := rows[number]; !seen {
			rows[number] = t.rowAt(l.bridge, number)
		}
		out := output{Port: rows[number]}
		if out.Name == "" || slices.ContainsFunc(after, isWarning) {
			continue
		}
		if isTunnel(out.Port) {
			fixed, _ := netip.ParseAddr(out.Options["remote_ip"]) // It is "flow" on the agent's ports.
			out.peer = cmp.Or(fixed, pipeline.TunnelDstOf(sets))
		}
		outputs = append(outputs, out)
	}
	return outputs
}

func isWarning(line string) bool { return strings.HasPrefix(line, ">>") }
func isRemark(line string) bool  { return strings.HasPrefix(line, "->") || isWarning(line) }

func (t *tracer) rowAt(bridge string, ofport int) vswitch.Port {
	for _, row := range t.rows {
		if row.OFPort == ofport && row.Bridge == bridge {
			return row
		}
	}
	return vswitch.Port{}
}

// identify finds the flow that a lookup hit, with its owner and scopes.
func (t *tracer) identify(ctx context.Context, l *lookup) error {
	br := flowdump.Bridge{Name: l.bridge}
	if i := slices.IndexFunc(t.Switch.Bridges, func(br flowdump.Bridge) bool { return br.Name == l.bridge }); i >= 0 {
		br = t.Switch.Bridges[i]
	}
	if l.missed {
		l.Flow = control.Flow{Bridge: br.Name, Table: int(l.table), TableName: br.TableName(l.table)}
		return nil
	}
	// A flow of another's bridge, or one that has just gone, is shown as the trace has it.
	l.Flow = t.Switch.Explain(br, flowmgr.Record{Flow: flow.Flow{Table: l.table, Priority: l.priority, Cookie: l.cookie}, State: control.Unchecked})
	l.Match, l.Actions = l.match, strings.Join(slices.DeleteFunc(slices.Clone(l.lines), isRemark), ",")
	selector, unreadable := flow.ParseSelector(fmt.Sprintf("priority=%d,%s", l.priority, l.match))
	if br.Dump == nil || unreadable != nil {
		return nil //nolint:nilerr // the match has a field that only the switch knows
	}
	only := openflow.Filter{OneTable: true, Table: uint8(l.table), Cookie: uint64(l.cookie), CookieMask: ^uint64(0)}
	return br.Dump(ctx, only, func(r flowmgr.Record) {
		if selector.Selects(r.Flow) {
			l.Flow, l.scopes = t.Switch.Explain(br, r), r.Scopes
		}
	})
}
