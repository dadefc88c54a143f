// Package dnsforwarder is the extension that takes guests' DNS queries over UDP to resolvers that the host can reach.
package dnsforwarder

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/datagram"
)

const (
	priority = 10
	// Each query that waits holds a socket. A port's share keeps one guest from using them all.
	maxWaiting, maxWaitingPerPort = 512, 64
	defaultMTU                    = 1500
)

type extension struct {
	upstreams, addresses []netip.AddrPort
	timeoutSeconds       int

	api               *extensions.API
	answered, dropped extensions.Counter
	// life ends with Stop, which waits for queries.
	life    context.Context
	end     context.CancelFunc
	queries sync.WaitGroup

	mu sync.Mutex
	// waiting counts queries by port id, and total counts them all.
	waiting map[string]int
	total   int
}

var (
	_ extensions.APIConsumer   = (*extension)(nil)
	_ extensions.Configurable  = (*extension)(nil)
	_ extensions.Declarer      = (*extension)(nil)
	_ extensions.PacketHandler = (*extension)(nil)
	_ extensions.Stopper       = (*extension)(nil)
)

// New makes the extension. It is an [extensions.Definition].
func New() extensions.Extension { return &extension{waiting: map[string]int{}} }

func (*extension) Name() string { return "dns_forwarder" }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{
		{Name: "upstream_dns_server_ports", Default: "1.1.1.1:53,[2606:4700:4700::1111]:53", Help: "The resolvers, which are asked in turn.", Set: addressList(&e.upstreams)},
		{Name: "upstream_dns_query_timeout", Default: "5", Help: "Seconds to wait for each.", Set: extensions.Int(&e.timeoutSeconds, 1, 60)},
		{Name: "client_dns_server_ports", Default: "169.254.169.254:53,[fd00::254]:53", Help: "The addresses that guests ask.", Set: addressList(&e.addresses)},
	}
}

func addressList(into *[]netip.AddrPort) func(string) error {
	return func(value string) error {
		*into = nil
		for text := range strings.SplitSeq(value, ",") {
			address, err := netip.ParseAddrPort(strings.TrimSpace(text))
			if err != nil || address.Port() == 0 {
				return fmt.Errorf("%q is not an address with a port, like 192.0.2.1:53 or [2001:db8::1]:53", text)
			}
			*into = append(*into, address)
		}
		return nil
	}
}

func (*extension) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}, ServiceOnly: true}
}

func (e *extension) ConsumeAPI(api *extensions.API) {
	e.api = api
	e.answered = api.Counter("answers", "Queries that were answered.")
	e.dropped = api.Counter("unanswered", "Packets that were no query, were over a limit, or that no resolver answered.")
}

func (e *extension) Initialize(context.Context) error {
	e.life, e.end = context.WithCancel(context.Background())
	return nil
}

func (e *extension) Stop(context.Context) error {
	e.end()
	e.queries.Wait()
	return nil
}

func (*extension) DeletePort(context.Context, extensions.Port) error { return nil }

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	punt, err := e.api.Punt(ctx, p, "")
	if err != nil {
		return err
	}
	var flows flow.List
	for _, address := range e.addresses {
		family := flow.IPv4()
		if address.Addr().Is6() {
			family = flow.IPv6()
		}
		flows = append(flows, flow.Flow{
			Table: e.api.Hook(extensions.Egress).Table, Priority: priority, Actions: flow.Actions{punt},
			Match: flow.Match{p.From(), flow.NoVLAN(), family, flow.IPDst(address.Addr()), flow.UDP(), flow.UDPDst(address.Port())},
		})
	}
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), flows)
}

// HandlePacket does not wait for the answer, as a slow resolver would hold up every other guest.
func (e *extension) HandlePacket(_ context.Context, p extensions.Packet) {
	query, ok := datagram.Parse(p.Frame)
	if !ok || !isQuery(query.Payload) || !e.admit(p.Port.ID) {
		e.dropped.Add(1)
		return
	}
	e.queries.Go(func() {
		defer e.release(p.Port.ID)
		if err := e.forward(p.Port, query); err != nil {
			e.dropped.Add(1)
			e.api.Log().WithField("port", p.Port.ID).WithError(err).Debug("a DNS query was not answered")
			return
		}
		e.answered.Add(1)
	})
}

func (e *extension) admit(portID string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.total >= maxWaiting || e.waiting[portID] >= maxWaitingPerPort {
		return false
	}
	e.total++
	e.waiting[portID]++
	return true
}

func (e *extension) release(portID string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.total--
	e.waiting[portID]--
	if e.waiting[portID] == 0 {
		delete(e.waiting, portID)
	}
}

func (e *extension) forward(from extensions.Port, query datagram.Datagram) error {
	payload, err := e.resolve(query.Payload)
	if err != nil {
		return err
	}
	// By now its number may be another guest's.
	p, plugged := e.api.Port(from.ID)
	if !plugged {
		return fmt.Errorf("port %s has gone", from.ID)
	}
	answer := query.Answer(payload)
	if answer.PacketSize() > cmp.Or(p.Related.Network.MTU, defaultMTU) {
		answer.Payload = truncated(query.Payload)
	}
	return e.api.RequestIntBr().SendPacket(e.life, answer.Frame(), flow.Output{Port: p.OFPort})
}
