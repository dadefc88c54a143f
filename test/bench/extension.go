package main

import (
	"context"
	"net"
	"net/netip"
	"net/rpc"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// benchTable is used by no part of the agent.
const benchTable = 200

// sample returns the nth of the flows that the benchmarks install: one client's access to one service.
func sample(n int) flow.Flow {
	return flow.Flow{
		Table: benchTable, Priority: 100,
		Match:   flow.Match{flow.InPort(flow.OFPort(1 + n%100)), flow.IPv4(), flow.TCP(), flow.IPSrc(sampleClient(n)), flow.TCPDst(443)},
		Actions: flow.Actions{flow.SetReg(0, uint32(n)), flow.Resubmit{Table: benchTable + 1}},
	}
}

func sampleClient(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)})
}

func samples(n int) flow.List {
	list := make(flow.List, n)
	for i := range list {
		list[i] = sample(i)
	}
	return list
}

// extension writes flows through the public API: some at its start, and others when the benchmark asks.
type extension struct {
	socket  string
	atStart int
	br      *bridge.Bridge
}

var (
	_ extensions.APIConsumer  = (*extension)(nil)
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Runner       = (*extension)(nil)
)

func newExtension() extensions.Extension { return &extension{} }

func (*extension) Name() string                                      { return "bench" }
func (*extension) HandlePort(context.Context, extensions.Port) error { return nil }
func (*extension) DeletePort(context.Context, extensions.Port) error { return nil }
func (e *extension) ConsumeAPI(api *extensions.API)                  { e.br = api.RequestIntBr() }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{
		{Name: "socket", Help: "Where to take requests.", Set: func(v string) error { e.socket = v; return nil }},
		{Name: "flows", Help: "How many flows to start with.", Set: func(v string) (err error) { e.atStart, err = strconv.Atoi(v); return err }},
	}
}

func (e *extension) Initialize(ctx context.Context) error {
	return e.br.SetFlows(ctx, bridge.Scope{}, samples(e.atStart))
}

// Run serves one client.
func (e *extension) Run(ctx context.Context) error {
	if e.socket == "" {
		<-ctx.Done()
		return nil
	}
	server := rpc.NewServer()
	if err := server.Register(&Requests{ctx, e.br}); err != nil {
		return err
	}
	listener, err := net.Listen("unix", e.socket)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	server.ServeConn(conn)
	<-ctx.Done()
	return nil
}

// Requests are timed inside the agent, so that the way there and back does not count.
type Requests struct {
	ctx context.Context
	br  *bridge.Bridge
}

// AddOne adds the nth sample.
func (r *Requests) AddOne(n int, took *time.Duration) error {
	began := time.Now()
	err := r.br.AddFlow(r.ctx, sample(n))
	*took = time.Since(began)
	return err
}

// AddMany adds the first n samples. Like the peer's file, they are made before the clock starts.
func (r *Requests) AddMany(n int, took *time.Duration) error {
	list := samples(n)
	began := time.Now()
	err := r.br.AddFlow(r.ctx, list)
	*took = time.Since(began)
	return err
}
