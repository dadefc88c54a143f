// Package log is the extension that records what security groups accept and drop, in the line of Neutron's
// extension of that name.
package log

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	section = "network_log"
	maxRate = 100_000

	accept, drop = "ACCEPT", "DROP"
	priority     = 10
)

type extension struct {
	rate, burst int
	path        string

	api                                        *extensions.API
	br                                         *bridge.Bridge
	events                                     *backlog
	matched, ingress, egress, suppressed, lost extensions.Counter
}

var (
	_ extensions.APIConsumer   = (*extension)(nil)
	_ extensions.Configurable  = (*extension)(nil)
	_ extensions.Declarer      = (*extension)(nil)
	_ extensions.PacketHandler = (*extension)(nil)
	_ extensions.Runner        = (*extension)(nil)
)

// New makes the extension. It is an [extensions.Definition].
func New() extensions.Extension { return &extension{} }

func (*extension) Name() string { return "log" }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{
		{Section: section, Name: "rate_limit", Default: "100", Help: "Events logged a second, on the whole host.", Set: extensions.Int(&e.rate, 1, maxRate), Idle: idle},
		{Section: section, Name: "burst_limit", Default: "25", Help: "Events logged at once, on the whole host.", Set: extensions.Int(&e.burst, 1, maxRate), Idle: idle},
		{Section: section, Name: "local_output_log_base", Help: "The file to write to, in the place of syslog.", Set: extensions.String(&e.path), Idle: idle},
	}
}

func idle(host extensions.Host) string {
	if host.SecurityGroups {
		return ""
	}
	return "it needs security groups to be enforced"
}

func (e *extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Accepted, extensions.Dropped}, Tables: 1, Registers: 1,
		Resources: []resource.Kind{resource.Logs}, PacketRate: e.rate, PacketBurst: e.burst, ServiceOnly: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) {
	e.api, e.br = api, api.RequestIntBr()
	e.events = newBacklog(e.burst)
	e.matched = api.Counter("matched_packets", "Packets that the logs ask for, as the switch counts them before any limit.")
	e.ingress = api.Counter("ingress_events", "Events about packets on their way to a guest.")
	e.egress = api.Counter("egress_events", "Events about packets from a guest.")
	e.suppressed = api.Counter("suppressed_events", "Events left out, as past the host's rate or the output's pace.")
	e.lost = api.Counter("lost_events", "Events that could not be written.")
}

func (e *extension) Initialize(context.Context) error {
	if !e.api.Host().SecurityGroups {
		e.api.SetProblem(errors.New("nothing can be logged, as security groups are not enforced; set [securitygroup] firewall_driver = openvswitch"))
	}
	return nil
}

func (*extension) DeletePort(context.Context, extensions.Port) error { return nil }

// interest is what a port's logs ask for.
type interest struct {
	drops, allAccepts bool
	// groups lists those whose accepts are logged, in the order of their verdicts' bits.
	groups   []string
	tooLarge bool
}

func interestOf(p extensions.Port) interest {
	var in interest
	for _, l := range p.Related.Logs {
		in.drops = in.drops || l.Dropped
		in.allAccepts = in.allAccepts || l.Accepted && l.SecurityGroupID == ""
		if l.Accepted && slices.Contains(p.SecurityGroups, l.SecurityGroupID) {
			in.groups = append(in.groups, l.SecurityGroupID)
		}
	}
	slices.Sort(in.groups)
	in.groups = slices.Compact(in.groups)
	in.tooLarge = len(in.groups) > extensions.MaxVerdicts
	if in.tooLarge {
		in.groups = in.groups[:extensions.MaxVerdicts]
	}
	return in
}

// acceptTag names the groups too, so that a packet from before a change is not read by the new order of bits.
func (in interest) acceptTag() string {
	return fmt.Sprintf("%s %08x", accept, crc32.ChecksumIEEE([]byte(strings.Join(in.groups, "\x00"))))
}

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	if !e.api.Host().SecurityGroups {
		return nil
	}
	in := interestOf(p)
	var problem error
	if in.tooLarge {
		problem = fmt.Errorf("only the first %d of its groups, in order of id, have their accepts logged; use one log for the port instead", extensions.MaxVerdicts)
	}
	e.api.SetPortProblem(p, problem)

	flows, err := e.acceptFlows(ctx, p, in)
	if err != nil {
		return err
	}
	if in.drops {
		punt, err := e.api.Punt(ctx, p, drop)
		if err != nil {
			return err
		}
		hook := e.api.Hook(extensions.Dropped)
		flows = append(flows, portFlow(p, hook.Table, punt, hook.Next()))
	}
	return e.br.SetFlows(ctx, p.Scope(), flows)
}

func portFlow(p extensions.Port, table flow.Table, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: table, Priority: priority, Match: flow.Match{p.Filter()}, Actions: actions}
}

// acceptFlows sends one copy of a packet, however many logs want it.
func (e *extension) acceptFlows(ctx context.Context, p extensions.Port, in interest) (flow.List, error) {
	if !in.allAccepts && len(in.groups) == 0 {
		return nil, nil
	}
	punt, err := e.api.Punt(ctx, p, in.acceptTag())
	if err != nil {
		return nil, err
	}
	hook, filterTable, verdicts := e.api.Hook(extensions.Accepted), e.api.Tables()[0], e.api.Registers()[0]
	direct := portFlow(p, hook.Table, punt, hook.Next())
	switch {
	case len(in.groups) == 0:
		return flow.List{direct}, nil
	case in.allAccepts:
		return extensions.WithVerdicts(direct, verdicts, in.groups...)
	}
	// What no log wants must not use up the port's rate.
	flows, err := extensions.WithVerdicts(portFlow(p, hook.Table, flow.Resubmit{Table: filterTable}, hook.Next()), verdicts, in.groups...)
	unwanted := flow.Flow{Table: filterTable, Priority: priority + 1, Match: flow.Match{p.Filter(), flow.Reg(verdicts, 0)}}
	return append(flows, unwanted, portFlow(p, filterTable, punt)), err
}

func (e *extension) HandlePacket(_ context.Context, p extensions.Packet) {
	ev := event{at: time.Now(), action: drop, port: p.Port.ID}
	wants := func(l resource.Log) bool { return l.Dropped }
	if p.Tag != drop {
		in, verdicts := interestOf(p.Port), p.Register(e.api.Registers()[0])
		if p.Tag != in.acceptTag() {
			verdicts = 0
		}
		ev.action = accept
		wants = func(l resource.Log) bool {
			bit := slices.Index(in.groups, l.SecurityGroupID)
			return l.Accepted && (l.SecurityGroupID == "" || bit >= 0 && verdicts>>bit&1 != 0)
		}
	}
	for _, l := range p.Port.Related.Logs {
		if wants(l) {
			ev.logs = append(ev.logs, l.ID)
			if ev.project == "" {
				ev.project = l.ProjectID
			}
		}
	}
	var later bool
	// The firewall lets later fragments by unjudged: the verdict on the first is the event.
	ev.packet, later = describe(p.Frame)
	if len(ev.logs) == 0 || later && ev.action == accept {
		return
	}
	if p.Heading() == resource.Ingress {
		e.ingress.Add(1)
	} else {
		e.egress.Add(1)
	}
	kept := e.events.add(ev)
	if !kept {
		e.suppressed.Add(1)
	}
}

// Run writes the events at the host's rate. A slow disk or syslog daemon so never holds up a port.
func (e *extension) Run(ctx context.Context) error {
	if !e.api.Host().SecurityGroups {
		<-ctx.Done()
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	var counting sync.WaitGroup
	defer counting.Wait()
	defer stop()
	counting.Go(func() { e.countMatched(ctx) })

	var out output = &syslogOutput{dial: dialSyslog, fallback: e.api.Log()}
	if e.path != "" {
		file := &fileOutput{path: e.path}
		e.api.SetProblem(file.open())
		out = file
	}
	defer out.close()
	write := func(ev event) {
		err := out.write(ev)
		e.api.SetProblem(err)
		if err != nil {
			e.lost.Add(1)
		}
	}
	limiter := rate.NewLimiter(rate.Limit(e.rate), e.burst)
	for e.events.await(ctx) == nil {
		if err := limiter.Wait(ctx); err != nil {
			break
		}
		write(e.events.take())
	}
	// The agent is stopping, and no more events come.
	for !e.events.isEmpty() {
		write(e.events.take())
	}
	return nil
}
